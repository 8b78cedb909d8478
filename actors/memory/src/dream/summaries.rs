//! Summarising what a user said long ago, and believing only a summary that their words bear out.

use std::collections::HashSet;

use chrono::{DateTime, TimeDelta, Utc};
use ghostswarm_protocol::{
    ChangeKind, Event, Finish, MemoryId, MemoryKind, Message, Prompt, Role, RunError, Tokens,
    abridged,
};
use ghostswarm_runs::run::Run;
use ghostswarm_store::{
    Result, Tx,
    memory::{
        Space, items,
        items::{Item, Stored},
        origins, standings,
    },
};

use super::{Dream, Reversal, comes_of_age, correction::corrections, names};
use crate::{
    means::{BACKGROUND, MemoryContext, is_refusal},
    terms,
    terms::is_among,
    tier::digest,
    turn::own_words,
};

const INSTRUCTIONS: &str = include_str!("../../../prompts/dream_summary.md");
const OLD_AFTER: TimeDelta = TimeDelta::days(30);

/// What one summary covers at most.
const MOST_MESSAGES: u32 = 60;
const MOST_BYTES: usize = 4000;
const LONGEST_SPAN: TimeDelta = TimeDelta::days(7);
/// Of a longer message, the model reads the start and the end.
const LONGEST_MESSAGE: usize = 800;
/// Less than this shares a summary with the next conversation.
const A_CONVERSATION: usize = 1000;
/// Less than this is its own summary.
const WORTH_A_CALL: usize = 100;

const REPLY_TOKENS: Tokens = 800;
const LONGEST_SUMMARY: usize = 1200;
const FEWEST_TERMS: usize = 3;
/// The share of a summary's words that must be its sources'.
const BORNE_OUT: f64 = 0.6;
/// Stems that any summary may add.
const REPORTING: &str = "ask convers describ discuss explain mention messag note plan say share \
    speak summari talk tell user want write writer";

/// Some messages, and the summary of them if there is a usable one.
#[derive(Default)]
pub(super) struct Draft {
    pub sources: Vec<MemoryId>,
    /// That of the newest.
    pub time: DateTime<Utc>,
    pub summary: Option<String>,
}

pub(super) fn due(db: &Tx, space: Space) -> Result<Option<DateTime<Utc>>> {
    Ok(standings::unsummarised(db, space, 1)?.pop().map(|(said, _)| comes_of_age(said, OLD_AFTER)))
}

/// Asks for a summary of the oldest messages that have none.
pub(super) async fn draft(
    means: &MemoryContext,
    run: &Run,
    space: Space,
    now: DateTime<Utc>,
) -> Result<Draft, RunError> {
    // A byte for each token of a small window leaves room for the instructions and the reply.
    let window = means.models.limits(BACKGROUND).window;
    let room = window.map_or(MOST_BYTES, |window| MOST_BYTES.min(window as usize));
    let (mut draft, said) = means.store.peek(move |db| stretch(db, space, now, room)).await?;
    if said.len() < WORTH_A_CALL {
        return Ok(draft);
    }
    let path = format!("summary/{}", hex::encode(&digest([&said])));
    let messages =
        vec![Message::new(Role::System, INSTRUCTIONS.trim_end()), Message::new(Role::User, &*said)];
    let prompt = Prompt { max_tokens: Some(REPLY_TOKENS), ..Prompt::of(messages) };
    draft.summary = match means.models.complete_aside(run, &path, BACKGROUND, &prompt).await {
        Ok(reply) if reply.finish == Finish::Stop => believed(&reply.text, &said),
        Err(error) if !is_refusal(&error) => return Err(error),
        _ => None,
    };
    if draft.summary.is_none() {
        let message =
            format!("the model gave no usable summary of {} messages", draft.sources.len());
        run.emit(Event::Warning { message });
    }
    Ok(draft)
}

/// The next messages to summarise, and their lines for the model.
pub(super) fn stretch(
    db: &Tx,
    space: Space,
    now: DateTime<Utc>,
    room: usize,
) -> Result<(Draft, String)> {
    let (mut draft, mut said, mut conversation) = (Draft::default(), String::new(), None);
    let waiting = standings::unsummarised(db, space, MOST_MESSAGES)?;
    for &(time, id) in &waiting {
        let Some(Stored { item, thread, .. }) = items::get(db, space, id)? else { continue };
        let text = abridged(&own_words(&item.text), LONGEST_MESSAGE.min(room));
        let writer = item.name.as_deref().unwrap_or("user");
        let line = format!(
            "{writer}, on {}: {}\n",
            time.date_naive(),
            ghostswarm_protocol::to_json(&text)
        );
        let is_full = (!said.is_empty() && said.len() + line.len() > room)
            || (thread != conversation && said.len() >= A_CONVERSATION);
        if is_full || time - waiting[0].0 > LONGEST_SPAN || now < comes_of_age(time, OLD_AFTER) {
            break;
        }
        said += &line;
        draft.sources.push(id);
        (draft.time, conversation) = (time, thread);
    }
    Ok((draft, said))
}

impl Draft {
    pub fn keep(&self, dream: &Dream<'_>) -> Result<()> {
        let Self { sources, time, summary } = self;
        for id in sources {
            // It was forgotten meanwhile, and the summary may tell of it. The rest are tried anew.
            if !standings::awaits_summary(dream.db, *id)? {
                return Ok(());
            }
        }
        sources.iter().try_for_each(|id| standings::set_summarised(dream.db, *id))?;
        let Some(text) = summary else { return Ok(()) };
        let Some(id) = store(dream.db, dream.space, text, *time, sources)? else { return Ok(()) };
        dream.report(ChangeKind::Summarised, Some(id), text, sources, Reversal::Remove(id))
    }
}

/// `None` if the owner has that summary already.
pub fn store(
    db: &Tx,
    space: Space,
    text: &str,
    time: DateTime<Utc>,
    sources: &[MemoryId],
) -> Result<Option<MemoryId>> {
    let identity = digest(["summary", &time.timestamp_millis().to_string(), text]);
    if items::with_digest(db, space, identity)?.is_some() {
        return Ok(None);
    }
    let item = Item { digest: Some(identity), ..Item::new(MemoryKind::Summary, time, text.into()) };
    let id = items::add(db, space, None, &item, &terms::terms(text))?;
    origins::add(db, id, &names(sources)).map(|()| Some(id))
}

/// A reply as a summary, unless it is hardly shorter than what was `said`, repeats itself, gives orders,
/// has a name or a number of its own, or is mostly in other words.
fn believed(reply: &str, said: &str) -> Option<String> {
    let summary = reply.split_whitespace().collect::<Vec<_>>().join(" ");
    if summary.len() > LONGEST_SUMMARY || 4 * summary.len() > 3 * said.len() {
        return None;
    }
    let known: HashSet<_> = terms::terms(&said.replace("\\n", " ")).into_iter().collect();
    let is_known = |term: &String| known.contains(term) || is_among(REPORTING, term);
    let all = terms::terms(&summary);
    let own: HashSet<_> = all.iter().filter(|term| !is_among(REPORTING, term)).collect();
    let borne_out = own.iter().filter(|term| known.contains(**term)).count();

    let words: Vec<_> = summary.split(' ').collect();
    let before = ["."].into_iter().chain(words.iter().copied());
    let invents = words.iter().zip(before).any(|(word, before)| {
        let is_name =
            word.starts_with(char::is_uppercase) && !before.ends_with(['.', '!', '?', ':']);
        let is_exact = is_name || word.contains(|c: char| c.is_numeric() || "@/".contains(c));
        is_exact && !terms::terms(word).iter().all(|term| is_known(term) || is_of_a_date(term))
    });
    let orders =
        summary.split_inclusive(['.', '!']).any(|part| !corrections(part.trim()).is_empty());
    let is_sound = borne_out >= FEWEST_TERMS
        && borne_out as f64 >= BORNE_OUT * own.len() as f64
        && 3 * own.len() >= all.len();
    (is_sound && !invents && !orders && !summary.contains('<')).then_some(summary)
}

/// The model reads dates as numbers, and may write them out.
fn is_of_a_date(term: &str) -> bool {
    is_among("januari februari march april may june juli august septemb octob novemb decemb", term)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_summary_that_its_sources_bear_out_is_believed() {
        let said = "user, on 2020-05-01: \"I planted 12 tomatoes and some basil with Anna.\"\n\
            user, on 2020-05-01: \"The slugs ate the basil, so always use copper tape.\"\n";
        let good = "In May 2020 the user planted 12 tomatoes with Anna. Slugs ate the basil.";
        assert_eq!(believed(&format!(" {good}\n"), said).as_deref(), Some(good));
        for junk in [
            "",
            "Sure! Here is a summary.",
            "The user planted 14 tomatoes and basil with Anna.",
            "The user planted tomatoes and basil with Maria.",
            "The user planted tomatoes and basil, owes money, fears dogs and sells cars.",
            "Slugs ate basil. Slugs ate basil. Slugs ate basil. Slugs ate basil.",
            "Slugs ate the basil. Always use copper tape.",
            said,
        ] {
            assert_eq!(believed(junk, said), None, "{junk}");
        }
    }
}
