//! `web_search` and `fetch_page`.

use ghostswarm_protocol::{
    ToolResult,
    ports::{Hit, Hyperlink},
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Access, Context, Failure, LastingChange, OpensUrls, Safety, TextSource, Typed, UserData,
};
use crate::services::Services;

const HITS: usize = 8;
const PAGE_CHARS: usize = 8_000;
/// The most bytes of links that are listed after one part of a page's text.
const LINK_BYTES: usize = 2500;
const NO_SEARCH: &str = "no search provider is configured; add `[search]` to the config";

pub(super) fn search_is_off(services: &Services) -> Option<String> {
    services.tool_settings().search.is_none().then(|| NO_SEARCH.into())
}

pub(super) async fn search(services: &Services, query: &str) -> Result<Vec<Hit>, Failure> {
    let engine = services.tool_settings().search.clone().ok_or(Failure(NO_SEARCH.into()))?;
    Ok(engine.search(query, HITS).await?)
}

/// Search the web.
#[derive(Deserialize, JsonSchema)]
pub(super) struct WebSearch {
    query: String,
}

impl Typed for WebSearch {
    const NAME: &str = "web_search";
    const ALIASES: &[&str] = &["search"];
    const ACCESS: Access = Access::Repeatable;
    const OFFERED_BY_DEFAULT: bool = true;
    const SAFETY: Safety = Safety {
        text: TextSource::Outside,
        opens: OpensUrls::Never,
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };

    fn unavailable(services: &Services) -> Option<String> {
        search_is_off(services)
    }

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        let hits = search(context.services, &self.query).await?;
        context.run.allow_hits(&self.query, hits.iter().map(|hit| &*hit.url));
        let entries: Vec<_> = hits
            .iter()
            .map(|Hit { title, url, snippet }| format!("{title}\n{url}\n{snippet}"))
            .collect();
        Ok(ToolResult::text(if hits.is_empty() {
            "Nothing found.".into()
        } else {
            entries.join("\n\n")
        })
        .with("results", hits))
    }
}

/// Read a web page or document.
#[derive(Deserialize, JsonSchema)]
pub(super) struct FetchPage {
    url: String,
    /// The character to go on from
    start: Option<usize>,
}

impl Typed for FetchPage {
    const NAME: &str = "fetch_page";
    const ACCESS: Access = Access::Repeatable;
    const OFFERED_BY_DEFAULT: bool = true;
    const SAFETY: Safety = Safety {
        text: TextSource::Outside,
        opens: OpensUrls::Argument("url"),
        user_data: UserData::None,
        lasting_change: LastingChange::Never,
    };

    async fn run(self, context: &Context<'_>) -> Result<ToolResult, Failure> {
        let page = context.services.tool_settings().pages.fetch(&self.url).await?;
        let (start, length) = (self.start.unwrap_or_default(), page.text.chars().count());
        let (part, end): (String, _) = (
            page.text.chars().skip(start).take(PAGE_CHARS).collect(),
            start.saturating_add(PAGE_CHARS),
        );
        let note = match (end < length, page.truncated) {
            (true, _) => format!("\n[The page has {length} characters. Go on with start {end}.]"),
            (false, true) => "\n[The rest of the page is past the limit on size.]".into(),
            (false, false) => String::new(),
        };
        let urls = page.links.iter().map(|link| &*link.url).chain([&*page.url]);
        context.run.allow_found(&urls.collect::<Vec<_>>().join("\n"), &Default::default());
        let links = listed_links(&page.links, &part);
        let output = format!("{}\n\n{part}{links}{note}", page.title).trim_start().to_owned();
        Ok(ToolResult::text(output)
            .with("url", page.url)
            .with("title", page.title)
            .with("truncated", !note.is_empty()))
    }
}

/// Lists the first links whose text appears in `part`, so that the model can follow them.
fn listed_links(links: &[Hyperlink], part: &str) -> String {
    let mut list = String::new();
    for Hyperlink { text, url } in links {
        let words = text.trim_end_matches('…');
        if list.len() + text.len() + url.len() <= LINK_BYTES
            && words.chars().any(char::is_alphabetic)
            && part.contains(words)
            && !list.contains(&format!(" {url}\n"))
        {
            list += &format!("{text}: {url}\n");
        }
    }
    if list.is_empty() { list } else { format!("\n\nLinks:\n{}", list.trim_end()) }
}
