//! `deep_research` and `fact_check`: search, read pages side by side, and write from them.

use futures_util::future::join_all;
use ghostswarm_protocol::{Message, Prompt, Role, ToolResult, ports::Hit};
use ghostswarm_runs::{
    llm::{PoolName, Route},
    run::Run,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Access, Context, Failure, LastingChange, OpensUrls, Safety, TextSource, ToolLookup, Typed,
    UserData, web,
};
use crate::services::Services;

const SOURCES: usize = 5;
/// The most bytes of all sources together. A node with a small window gets fewer.
const MAX_SOURCE_BYTES: usize = 40_000;
const PASSAGE_BYTES: usize = 400;

/// Research a question: searches the web, reads several pages, and answers with sources.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DeepResearch {
    #[serde(alias = "query")]
    question: String,
}

impl Typed for DeepResearch {
    const NAME: &str = "deep_research";
    const USES: &[&str] = &[web::WebSearch::NAME];
    const ACCESS: Access = Access::Repeatable;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::OutsideSummary,
        opens: OpensUrls::Never,
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };

    fn unavailable(services: &Services) -> Option<String> {
        web::search_is_off(services)
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        answer_from_sources(context, include_str!("../../../prompts/research.md"), &self.question)
            .await
    }
}

/// Verify whether a claim is true, against sources on the web.
#[derive(Deserialize, JsonSchema)]
pub(super) struct FactCheck {
    claim: String,
}

impl Typed for FactCheck {
    const NAME: &str = "fact_check";
    const USES: &[&str] = &[web::WebSearch::NAME];
    const ACCESS: Access = Access::Repeatable;
    const OFFERED_BY_DEFAULT: bool = false;
    const SAFETY: Safety = Safety {
        text: TextSource::OutsideSummary,
        opens: OpensUrls::Never,
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };

    fn unavailable(services: &Services) -> Option<String> {
        web::search_is_off(services)
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        let result = answer_from_sources(
            context,
            include_str!("../../../prompts/fact_check.md"),
            &self.claim,
        )
        .await?;
        let first_word = result
            .output
            .split(|character: char| !character.is_alphabetic())
            .find(|word| !word.is_empty());
        let verdict = first_word
            .map(str::to_lowercase)
            .filter(|word| word == "supported" || word == "refuted");
        Ok(result.with("verdict", verdict.as_deref().unwrap_or("unclear")))
    }
}

async fn answer_from_sources(
    Context { run, path, services, tools, node, .. }: &Context<'_>,
    instructions: &str,
    topic: &str,
) -> Result<ToolResult, Failure> {
    let route = Route { pool: PoolName::Main, node: *node };
    let gather = async {
        let room = services
            .models
            .window(route)
            .await
            .map_or(MAX_SOURCE_BYTES, |window| MAX_SOURCE_BYTES.min(window as usize * 2));
        Ok(sources(run, services, *tools, topic, room).await.map_err(|Failure(why)| why))
    };
    // The sources are a recorded step, so that a replayed answer cites the pages that it was
    // written from.
    let sources = run.step(&format!("{path}/sources"), gather).await?.map_err(Failure)?;

    let numbered = |text: fn(&Hit) -> &str| {
        (1..)
            .zip(&sources)
            .map(|(number, hit)| format!("[{number}] {}\n{}\n", hit.title, text(hit)))
            .collect::<String>()
    };
    let question = format!("{topic}\n\nSources:\n{}", numbered(|hit| &hit.snippet));
    let prompt = Prompt::of(vec![
        Message::new(Role::System, instructions.trim_end()),
        Message::new(Role::User, question),
    ]);
    let reply = services
        .models
        .with_model_index(None)
        .complete_silently(run, &format!("{path}/answer"), route, &prompt)
        .await?;
    let cited: Vec<_> =
        sources.iter().map(|hit| serde_json::json!({"title": hit.title, "url": hit.url})).collect();
    Ok(ToolResult::text(format!("{}\n\nSources:\n{}", reply.text.trim(), numbered(|hit| &hit.url)))
        .with("sources", cited))
}

/// Returns the best search hits, each with what its page says on the topic. A page that cannot be
/// read keeps its search snippet.
async fn sources(
    run: &Run,
    services: &Services,
    tools: &dyn ToolLookup,
    topic: &str,
    room: usize,
) -> Result<Vec<Hit>, Failure> {
    let mut hits = web::search(services, topic).await?;
    hits.truncate(SOURCES);
    let share = room
        .checked_div(hits.len())
        .ok_or(Failure("the search found nothing; try other words".into()))?;
    let settings = services.tool_settings();
    let may_fetch = tools
        .find(web::FetchPage::NAME)
        .is_some_and(|tool| !tools.is_disabled(&*tool) && !tools.needs_approval(&*tool));
    let model_arguments = run.model_arguments(topic);
    let read = hits.into_iter().map(async |hit| {
        run.allow_found(&format!("{}\n{}", hit.url, hit.snippet), &model_arguments);
        let may_fetch = may_fetch && run.may_fetch(&hit.url);
        let page = if may_fetch { settings.pages.fetch(&hit.url).await.ok() } else { None };
        let text = page.map_or_else(
            || format!("(Only the search's snippet.) {}", hit.snippet),
            |page| page.text,
        );
        let snippet = relevant(&text, topic, share);
        run.allow_found(&snippet, &model_arguments);
        Hit { snippet, ..hit }
    });
    Ok(join_all(read).await)
}

/// Selects the passages that share the most words with the topic, in their original order, within
/// `room` bytes.
fn relevant(text: &str, topic: &str, room: usize) -> String {
    if text.len() <= room {
        return text.into();
    }
    let topic = ghostswarm_protocol::excerpt(topic, 400).to_lowercase();
    let words: Vec<_> = topic
        .split(|character: char| !character.is_alphanumeric())
        .filter(|word| word.len() > 3)
        .collect();
    let mut length = 0;
    let passages = text.split_inclusive(|character: char| {
        length += character.len_utf8();
        let ends = length >= 2 * PASSAGE_BYTES
            || (length >= PASSAGE_BYTES && matches!(character, '.' | '\n'));
        length *= usize::from(!ends);
        ends
    });
    let mut passages: Vec<_> = passages.enumerate().collect();
    passages.sort_by_cached_key(|(_, passage)| {
        let passage = passage.to_lowercase();
        std::cmp::Reverse(words.iter().filter(|word| passage.contains(**word)).count())
    });
    let mut used = 0;
    passages.retain(|(_, passage)| {
        let first = used == 0;
        used += passage.len();
        first || used <= room
    });
    passages.sort();
    passages.iter().map(|(_, passage)| passage.trim()).collect::<Vec<_>>().join(" … ")
}
