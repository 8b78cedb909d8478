//! What judges have ruled on pairs of close answers, and how the jobs of a batch share it.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::{Arc, LazyLock, Mutex, Weak},
};

use ghostswarm_protocol::{RunId, lock};
use ghostswarm_runs::run::Run;
use sha2::{Digest, Sha256};
use tokio::sync::watch;

use super::answer::Answer;

/// A batch remembers this many pairs. Its jobs have further pairs judged for themselves.
const MAX_SHARED_PAIRS: usize = 10_000;

/// The rulings of each running batch.
static BATCHES: LazyLock<Mutex<HashMap<RunId, Weak<BatchRulings>>>> = LazyLock::new(Mutex::default);

/// Two answers in either order. It is a hash, so that a batch keeps no text of a deleted row.
pub(super) type Pair = String;

pub(super) fn pair(a: &Answer, b: &Answer) -> Pair {
    let (a, b) = (a.key.as_str().min(&b.key), a.key.as_str().max(&b.key));
    hex::encode(Sha256::digest(format!("{} {a}{b}", a.len())))
}

/// The rulings that one job knows.
#[derive(Default)]
pub(super) struct Rulings {
    /// Whether each pair is one answer.
    pub known: BTreeMap<Pair, bool>,
    /// Whether the job waits for a judge of its own.
    pub is_judging: bool,
    is_in_batch: bool,
    /// The pairs to look up in the batch before the job goes on, and all that it has looked up.
    wanted: Vec<Pair>,
    looked_up: HashSet<Pair>,
}

impl Rulings {
    /// Asks for the batch's rulings on these pairs. Returns `true` if there is something new to
    /// look up, in which case the strategy is advanced again with the result.
    pub fn look_up(&mut self, pairs: impl Iterator<Item = Pair>) -> bool {
        if self.is_in_batch {
            self.wanted.extend(pairs.filter(|pair| self.looked_up.insert(pair.clone())));
        }
        !self.wanted.is_empty()
    }
}

/// The rulings that a lookup found, and its claim on the other pairs.
type Claimed = (BTreeMap<Pair, bool>, watch::Sender<()>);

enum Entry {
    Ruled(bool),
    /// A job has the pair judged. The channel closes when that judge ends, with or without a ruling.
    Claimed(watch::Receiver<()>),
}

/// The rulings that a batch's jobs share, for as long as the batch holds this.
#[derive(Default)]
pub(crate) struct BatchRulings(Mutex<HashMap<Pair, Entry>>);

impl BatchRulings {
    pub fn open(batch: &RunId) -> Arc<Self> {
        let (rulings, mut batches) = (Arc::default(), lock(&BATCHES));
        batches.retain(|_, rulings| rulings.strong_count() > 0);
        batches.insert(batch.clone(), Arc::downgrade(&rulings));
        rulings
    }

    /// Returns the rulings on these pairs, after waiting for the jobs that are having them judged.
    /// Pairs that nobody has claimed are claimed until the sender is dropped.
    async fn claim(&self, pairs: &[Pair]) -> Claimed {
        loop {
            match self.try_claim(pairs) {
                Ok(claimed) => return claimed,
                Err(mut judging) => drop(judging.changed().await),
            }
        }
    }

    fn try_claim(&self, pairs: &[Pair]) -> Result<Claimed, watch::Receiver<()>> {
        let mut entries = lock(&self.0);
        for entry in pairs.iter().filter_map(|pair| entries.get(pair)) {
            if let Entry::Claimed(judging) = entry
                && judging.has_changed().is_ok()
            {
                return Err(judging.clone());
            }
        }
        let (claim, judging) = watch::channel(());
        let mut ruled = BTreeMap::new();
        for pair in pairs {
            match entries.get(pair) {
                Some(Entry::Ruled(is_same)) => ruled.extend([(pair.clone(), *is_same)]),
                None if entries.len() < MAX_SHARED_PAIRS => {
                    entries.insert(pair.clone(), Entry::Claimed(judging.clone()));
                }
                _ => {}
            }
        }
        Ok((ruled, claim))
    }
}

/// Passes rulings between one job and its batch.
pub(super) struct RulingExchange {
    batch: Option<Arc<BatchRulings>>,
    claim: Option<watch::Sender<()>>,
    lookups: u32,
}

impl RulingExchange {
    pub fn new(run: &Run, rulings: &mut Rulings) -> Self {
        let batch = run.id().parent().and_then(|parent| lock(&BATCHES).get(&parent)?.upgrade());
        rulings.is_in_batch = batch.is_some();
        Self { batch, claim: None, lookups: 0 }
    }

    /// Gives the batch what the job's judge has ruled, and the job what it has asked for. Returns
    /// whether it had asked for anything.
    pub async fn exchange(&mut self, run: &Run, rulings: &mut Rulings) -> bool {
        let Some(batch) = self.batch.as_ref().filter(|_| !rulings.is_judging) else { return false };
        // A job holds no claim while it waits, so two jobs never wait for each other.
        if let Some(_claim) = self.claim.take() {
            let mut entries = lock(&batch.0);
            for (pair, is_same) in &rulings.known {
                if let Some(entry @ Entry::Claimed(_)) = entries.get_mut(pair) {
                    *entry = Entry::Ruled(*is_same);
                }
            }
        }
        let wanted = std::mem::take(&mut rulings.wanted);
        if wanted.is_empty() {
            return false;
        }
        let lookup = async {
            let (ruled, claim) = batch.claim(&wanted).await;
            self.claim = Some(claim);
            Ok(ruled)
        };
        // What other jobs have ruled depends on timing, so a replay reads it from a step. If time
        // runs out here, the job learns that from its next wait.
        self.lookups += 1;
        let path = format!("rulings/{}", self.lookups);
        rulings.known.extend(run.step(&path, run.with_deadline(lookup)).await.unwrap_or_default());
        true
    }
}
