//! Summarises a user's old messages, and keeps a summary only if those messages support it.

use std::collections::HashSet;

use chrono::{DateTime, TimeDelta, Utc};
use ghostswarm_protocol::{
    ChangeKind, Event, Finish, MemoryId, MemoryKind, Message, Prompt, Role, RunError, abridged,
};
use ghostswarm_runs::run::Run;
use ghostswarm_store::{
    Result, Tx,
    memory::{
        OwnerIdRange, consolidation_state, items,
        items::{Item, Stored},
        origins,
    },
};

use super::{
    correction::corrections,
    reversal::Reversal,
    transaction::{SleepTx, id_strings},
};
use crate::{
    context::{BACKGROUND, MemoryContext, is_rejected_input},
    dates::reaches_age,
    digest::digest,
    terms,
    terms::is_listed_in,
    user_text::own_words,
};

const INSTRUCTIONS: &str = include_str!("../../../prompts/dream_summary.md");
const OLD_AFTER: TimeDelta = TimeDelta::days(30);

/// These three limits bound what one summary covers.
const MAX_MESSAGES: u32 = 60;
const MAX_BYTES: usize = 4000;
const MAX_SPAN: TimeDelta = TimeDelta::days(7);
/// The model reads only the start and the end of a longer message.
const MAX_MESSAGE_BYTES: usize = 800;
/// A conversation with less text than this shares a summary with the next one.
const MIN_CONVERSATION_BYTES: usize = 1000;
/// Less text than this is not worth a model call, and gets no summary.
const MIN_SOURCE_BYTES: usize = 100;

const MAX_SUMMARY_BYTES: usize = 1200;
const MIN_TERMS: usize = 3;
/// The share of a summary's terms that must occur in its sources.
const MIN_SUPPORTED_SHARE: f64 = 0.6;
/// Stems that a summary may use even if its sources do not.
const REPORTING: &str = "ask convers describ discuss explain mention messag note plan say share \
    speak summari talk tell user want write writer";

/// A group of messages, with their summary if the model gave a usable one.
#[derive(Default)]
pub(super) struct Draft {
    pub sources: Vec<MemoryId>,
    /// The time of the newest message.
    pub time: DateTime<Utc>,
    pub summary: Option<String>,
}

pub(super) fn due(db: &Tx, id_range: OwnerIdRange) -> Result<Option<DateTime<Utc>>> {
    Ok(consolidation_state::unsummarised(db, id_range, 1)?
        .pop()
        .map(|(said, _)| reaches_age(said, OLD_AFTER)))
}

/// Asks the model to summarise the oldest messages that have no summary.
pub(super) async fn draft(
    context: &MemoryContext,
    run: &Run,
    id_range: OwnerIdRange,
    now: DateTime<Utc>,
) -> Result<Draft, RunError> {
    // Allowing one byte of text for each token of the window leaves room for the instructions and
    // the reply.
    let window = context.models.limits(BACKGROUND).window;
    let room = window.map_or(MAX_BYTES, |window| MAX_BYTES.min(window as usize));
    let (mut draft, said) =
        context.store.read_committed(move |db| next_messages(db, id_range, now, room)).await?;
    if said.len() < MIN_SOURCE_BYTES {
        return Ok(draft);
    }
    let path = format!("summary/{}", hex::encode(digest([&said])));
    let messages =
        vec![Message::new(Role::System, INSTRUCTIONS.trim_end()), Message::new(Role::User, &*said)];
    // The call sets no output limit, since a reasoning model would spend a small one on thinking.
    let prompt = Prompt::of(messages);
    draft.summary = match context.models.complete_silently(run, &path, BACKGROUND, &prompt).await {
        Ok(reply) if reply.finish == Finish::Stop => validated(&reply.text, &said),
        Err(error) if !is_rejected_input(&error) => return Err(error),
        _ => None,
    };
    if draft.summary.is_none() {
        let message =
            format!("the model gave no usable summary of {} messages", draft.sources.len());
        run.emit(Event::Warning { message });
    }
    Ok(draft)
}

/// Selects the next messages to summarise, and formats them for the model.
fn next_messages(
    db: &Tx,
    id_range: OwnerIdRange,
    now: DateTime<Utc>,
    room: usize,
) -> Result<(Draft, String)> {
    let (mut draft, mut said, mut conversation) = (Draft::default(), String::new(), None);
    let waiting = consolidation_state::unsummarised(db, id_range, MAX_MESSAGES)?;
    for &(time, id) in &waiting {
        let Some(Stored { item, thread, .. }) = items::get(db, id_range, id)? else {
            continue;
        };
        let text = abridged(&own_words(&item.text), MAX_MESSAGE_BYTES.min(room));
        let writer = item.name.as_deref().unwrap_or("user");
        let line = format!(
            "{writer}, on {}: {}\n",
            time.date_naive(),
            ghostswarm_protocol::to_json(&text)
        );
        let is_full = (!said.is_empty() && said.len() + line.len() > room)
            || (thread != conversation && said.len() >= MIN_CONVERSATION_BYTES);
        if is_full || time - waiting[0].0 > MAX_SPAN || now < reaches_age(time, OLD_AFTER) {
            break;
        }
        said += &line;
        draft.sources.push(id);
        (draft.time, conversation) = (time, thread);
    }
    Ok((draft, said))
}

impl Draft {
    pub fn commit(&self, tx: &SleepTx<'_>) -> Result<()> {
        let Self { sources, time, summary } = self;
        for id in sources {
            // This message was forgotten during the model call, and the summary may reveal it. The
            // other messages are summarised again later.
            if !consolidation_state::awaits_summary(tx.db, *id)? {
                return Ok(());
            }
        }
        sources.iter().try_for_each(|id| consolidation_state::set_summarised(tx.db, *id))?;
        let Some(text) = summary else { return Ok(()) };
        let Some(id) = store(tx.db, tx.id_range, text, *time, sources)? else {
            return Ok(());
        };
        tx.report(ChangeKind::Summarised, Some(id), text, sources, Reversal::RemoveSummary(id))
    }
}

/// Stores a summary and returns its id, or `None` if the owner already has that summary.
pub fn store(
    db: &Tx,
    id_range: OwnerIdRange,
    text: &str,
    time: DateTime<Utc>,
    sources: &[MemoryId],
) -> Result<Option<MemoryId>> {
    let identity = digest(["summary", &time.timestamp_millis().to_string(), text]);
    if items::with_digest(db, id_range, identity)?.is_some() {
        return Ok(None);
    }
    let item = Item { digest: Some(identity), ..Item::new(MemoryKind::Summary, time, text.into()) };
    let id = items::add(db, id_range, None, &item, &terms::terms(text))?;
    origins::add(db, id, &id_strings(sources)).map(|()| Some(id))
}

/// Returns the reply as a summary, or `None` if it is hardly shorter than the source text `said`,
/// repeats itself, gives instructions, invents a name or a number, or mostly uses words that the
/// source lacks.
fn validated(reply: &str, said: &str) -> Option<String> {
    let summary = reply.split_whitespace().collect::<Vec<_>>().join(" ");
    if summary.len() > MAX_SUMMARY_BYTES || 4 * summary.len() > 3 * said.len() {
        return None;
    }
    let known: HashSet<_> = terms::terms(&said.replace("\\n", " ")).into_iter().collect();
    let is_known = |term: &String| known.contains(term) || is_listed_in(REPORTING, term);
    let all = terms::terms(&summary);
    let own: HashSet<_> = all.iter().filter(|term| !is_listed_in(REPORTING, term)).collect();
    let supported = own.iter().filter(|term| known.contains(**term)).count();

    let words: Vec<_> = summary.split(' ').collect();
    let before = ["."].into_iter().chain(words.iter().copied());
    let invents = words.iter().zip(before).any(|(word, before)| {
        let is_name =
            word.starts_with(char::is_uppercase) && !before.ends_with(['.', '!', '?', ':']);
        let is_exact = is_name || word.contains(|c: char| c.is_numeric() || "@/".contains(c));
        is_exact && !terms::terms(word).iter().all(|term| is_known(term) || is_of_a_date(term))
    });
    let instructs =
        summary.split_inclusive(['.', '!']).any(|part| !corrections(part.trim()).is_empty());
    let is_sound = supported >= MIN_TERMS
        && supported as f64 >= MIN_SUPPORTED_SHARE * own.len() as f64
        && 3 * own.len() >= all.len();
    (is_sound && !invents && !instructs && !summary.contains('<')).then_some(summary)
}

/// The model is shown dates as numbers, so it may add the name of a month.
fn is_of_a_date(term: &str) -> bool {
    is_listed_in(
        "januari februari march april may june juli august septemb octob novemb decemb",
        term,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_summary_that_its_sources_support_is_kept() {
        let said = "user, on 2020-05-01: \"I planted 12 tomatoes and some basil with Anna.\"\n\
            user, on 2020-05-01: \"The slugs ate the basil, so always use copper tape.\"\n";
        let good = "In May 2020 the user planted 12 tomatoes with Anna. Slugs ate the basil.";
        assert_eq!(validated(&format!(" {good}\n"), said).as_deref(), Some(good));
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
            assert_eq!(validated(junk, said), None, "{junk}");
        }
    }
}
