//! Memory's part in a sleep. It goes in small pieces, since a request may drop it at any await.
//!
//! A piece is one commit, which holds its changes, their lines of the report, and the mark that it
//! was tried. Undoing leaves that mark, so no later sleep does the piece again.

mod correction;
mod drain;
mod duplicates;
mod fading;
mod kinship;
mod reversal;
pub(super) mod rules;
mod settling;
mod sifting;
pub(super) mod summaries;

use chrono::{DateTime, NaiveTime, TimeDelta, Utc};
use ghostswarm_protocol::{Change, ChangeKind, MemoryId, Owner, RunError, RunId};
use ghostswarm_runs::run::Run;
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{Space, dreams, standings},
    sleeps,
    sleeps::Undo,
};
use serde_json::json;

pub(super) use self::fading::faded;
use self::reversal::Reversal;
pub use self::reversal::undo;
use crate::{Evict, Memory};

impl Memory {
    /// Owners for whom `dream_once` has something to do.
    pub async fn with_news(&self, now: DateTime<Utc>) -> Result<Vec<Owner>, RunError> {
        if !self.settings().enabled {
            return Ok(Vec::new());
        }
        Ok(self.means.store.peek(move |db| dreams::owners_due(db, now)).await?)
    }

    /// One piece of dreaming: at most one model call, and one commit. False if none was left.
    pub async fn dream_once(&self, run: &Run, now: DateTime<Utc>) -> Result<bool, RunError> {
        let (owner, settings, store) = (run.owner().clone(), self.settings(), &self.means.store);
        if !settings.enabled {
            return Ok(false);
        }
        let find = move |db: &Tx| match Space::find(db, &owner)? {
            Some(space) if dreams::is_due(db, space, now)? => {
                next_piece(db, space, now).map(|piece| Some((space, piece)))
            }
            _ => Ok(None),
        };
        let Some((space, piece)) = store.read(find).await? else { return Ok(false) };
        let (sleep, review) = (run.id().clone(), settings.review_skills);
        let draft = match piece {
            Some(Piece::Summarise) => Some(summaries::draft(&self.means, run, space, now).await?),
            _ => None,
        };
        let commit = move |db: &Tx| {
            let dream = Dream { db, space, sleep: &sleep, now };
            match (piece, &draft) {
                (Some(Piece::Sift), _) => sifting::sift(&dream, review)?,
                (Some(Piece::Fade), _) => fading::fade(&dream)?,
                (_, Some(draft)) => draft.keep(&dream)?,
                _ => {}
            }
            dreams::set_due(
                db,
                space,
                agenda(db, space)?.into_iter().filter_map(|(_, due)| due).min(),
            )
        };
        store.write(commit).await?;
        self.means.nudge();
        Ok(piece.is_some())
    }

    /// Brings caches up to date after a sleep's changes or their undoing are committed.
    pub fn refresh(&self, space: Space) {
        self.means.nudge();
        // A cache finds what is new by itself, but a vector index does not notice what has gone.
        let (store, vectors) = (self.means.store.clone(), self.tiers.vectors.clone());
        tokio::spawn(async move {
            let only = store.peek(move |db| dreams::gone(db, space)).await.ok();
            vectors.do_send(Evict { space, only });
        });
    }
}

#[derive(Clone, Copy)]
enum Piece {
    Sift,
    Fade,
    Summarise,
}

/// From when each kind of piece is due. Those that need no model come first, so that a spent budget
/// does not hold them up.
fn agenda(db: &Tx, space: Space) -> store::Result<[(Piece, Option<DateTime<Utc>>); 3]> {
    Ok([
        (Piece::Sift, standings::unsifted(db, space, 1)?.pop().map(|_| DateTime::UNIX_EPOCH)),
        (Piece::Fade, fading::due(db, space)?),
        (Piece::Summarise, summaries::due(db, space)?),
    ])
}

fn next_piece(db: &Tx, space: Space, now: DateTime<Utc>) -> store::Result<Option<Piece>> {
    let mut agenda = agenda(db, space)?.into_iter();
    Ok(agenda.find(|(_, due)| due.is_some_and(|due| due <= now)).map(|(piece, _)| piece))
}

pub(super) fn start_of_day(time: DateTime<Utc>) -> DateTime<Utc> {
    time.date_naive().and_time(NaiveTime::MIN).and_utc()
}

/// When something of that time has reached an age. Ages are counted in whole days, so that a day's
/// messages come of age together and need one sleep.
fn comes_of_age(time: DateTime<Utc>, age: TimeDelta) -> DateTime<Utc> {
    start_of_day(time).checked_add_signed(age + TimeDelta::days(1)).unwrap_or(time)
}

/// One commit of one sleep.
#[derive(Clone, Copy)]
struct Dream<'a> {
    db: &'a Tx,
    space: Space,
    sleep: &'a RunId,
    now: DateTime<Utc>,
}

impl Dream<'_> {
    /// `text` may quote no memory but `memory`, since only forgetting that one blanks it.
    fn report(
        &self,
        kind: ChangeKind,
        memory: Option<MemoryId>,
        text: &str,
        sources: &[MemoryId],
        reversal: Reversal,
    ) -> store::Result<()> {
        let change = Change { sources: names(sources), ..Change::new(kind, memory, text) };
        sleeps::log(self.db, self.sleep, &change, &Undo::Dream(json!(reversal)))
    }
}

fn names(ids: &[MemoryId]) -> Vec<String> {
    ids.iter().map(ToString::to_string).collect()
}
