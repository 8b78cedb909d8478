//! BM25 keyword search over one kind of memory, using only the owner's own term statistics.
//!
//! The cost is bounded at any size: each term contributes its newest memories to a shortlist, and
//! only the best of the shortlist are scored in full.

use std::collections::HashMap;

use ghostswarm_protocol::MemoryId;
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{OwnerIdRange, words, words::Corpus},
};

use crate::{fusion::best, rerank::Candidate};

const POSTINGS_PER_TERM: usize = 1000;
const SHORTLIST_SIZE: usize = 150;
const SATURATION: f64 = 1.2;
/// BM25's `b`. It is lower than is usual for documents, because a shorter message is seldom the
/// better match.
const LENGTH_PENALTY: f64 = 0.3;
/// The exponent of the inverse document frequency. Above 1, one rare word outweighs two fairly
/// common ones.
const IDF_EXPONENT: f64 = 1.5;

struct Term {
    hash: String,
    weight: f64,
    /// The term has more postings than were read.
    common: bool,
}

pub fn search(
    db: &Tx,
    id_range: OwnerIdRange,
    corpus: Corpus,
    terms: &[String],
    limit: usize,
) -> store::Result<Vec<Candidate>> {
    let statistics = words::statistics(db, id_range, corpus)?;
    if statistics.memories == 0 {
        return Ok(Vec::new());
    }
    let (all, mut known, mut shortlist) =
        (statistics.memories as f64, Vec::new(), HashMap::<MemoryId, f64>::new());
    for term in terms {
        let hash = words::hash(id_range, corpus, term);
        let ids = words::postings(db, id_range, &[&hash], POSTINGS_PER_TERM)?;
        let (Some(newest), Some(oldest)) = (ids.first(), ids.last()) else {
            continue;
        };
        let common = ids.len() == POSTINGS_PER_TERM;
        // A common term is assumed to be as frequent in older memories as in those that were read.
        let document_frequency = if common {
            (all * ids.len() as f64 / (newest.0 - oldest.0 + 1) as f64).max(ids.len() as f64)
        } else {
            ids.len() as f64
        };
        let weight = (1.0 + (all - document_frequency + 0.5) / (document_frequency + 0.5))
            .ln()
            .powf(IDF_EXPONENT);
        ids.into_iter().for_each(|id| *shortlist.entry(id).or_default() += weight);
        known.push(Term { hash, weight, common });
    }

    // Also search for the common terms together, because an old memory may stand out only by
    // containing several of them.
    known.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    let common: Vec<_> = known.iter().filter(|term| term.common).collect();
    for together in (2..=common.len().min(3)).map(|count| &common[..count]) {
        let hashes: Vec<_> = together.iter().map(|term| term.hash.as_str()).collect();
        for id in words::postings(db, id_range, &hashes, SHORTLIST_SIZE)? {
            let weight = shortlist.entry(id).or_default();
            *weight = weight.max(together.iter().map(|term| term.weight).sum());
        }
    }

    let mut candidates = Vec::new();
    for (id, _) in best(shortlist, SHORTLIST_SIZE) {
        let hashes = words::hashes_of(db, id)?;
        let hashes: Vec<_> = hashes.split(' ').collect();
        let length = 1.0 - LENGTH_PENALTY
            + LENGTH_PENALTY * hashes.len() as f64 * all / statistics.words.max(1) as f64;
        let signals = known.iter().enumerate().filter_map(|(number, term)| {
            let count = hashes.iter().filter(|hash| **hash == term.hash).count() as f64;
            (count > 0.0).then(|| (number, term.weight * count / (count + SATURATION * length)))
        });
        let signals: Vec<_> = signals.collect();
        // A match on a single word of a long query may be chance.
        candidates.push(Candidate { id, confident: terms.len() < 4 || signals.len() > 1, signals });
    }
    candidates.sort_by(|a, b| b.score().total_cmp(&a.score()));
    candidates.truncate(limit);
    Ok(candidates)
}
