//! BM25 over one shelf, with its owner's own statistics.
//!
//! The cost is bounded whatever the shelf's size: each term nominates its newest memories, and only
//! the best nominees are scored in full.

use std::collections::HashMap;

use ghostswarm_protocol::MemoryId;
use ghostswarm_store as store;
use ghostswarm_store::{
    Tx,
    memory::{Space, words, words::Shelf},
};

use crate::{fusion::best, setting::Seed};

const POSTINGS_A_TERM: usize = 1000;
const NOMINEES: usize = 150;
const SATURATION: f64 = 1.2;
/// Lower than is usual for documents: a short message is seldom the better one.
const LENGTH_PENALTY: f64 = 0.3;
/// Above 1, one rare word outweighs two middling ones.
const RARITY: f64 = 1.5;

struct Term {
    hash: String,
    weight: f64,
    /// It has more postings than were read.
    common: bool,
}

pub fn search(
    db: &Tx,
    space: Space,
    shelf: Shelf,
    terms: &[String],
    most: usize,
) -> store::Result<Vec<Seed>> {
    let shelved = words::statistics(db, space, shelf)?;
    if shelved.memories == 0 {
        return Ok(Vec::new());
    }
    let (all, mut known, mut nominees) =
        (shelved.memories as f64, Vec::new(), HashMap::<MemoryId, f64>::new());
    for term in terms {
        let hash = words::hash(space, shelf, term);
        let ids = words::postings(db, space, &[&hash], POSTINGS_A_TERM)?;
        let (Some(newest), Some(oldest)) = (ids.first(), ids.last()) else { continue };
        let common = ids.len() == POSTINGS_A_TERM;
        // A common term is taken to be as dense in older memories as in those that were read.
        let holders = if common {
            (all * ids.len() as f64 / (newest.0 - oldest.0 + 1) as f64).max(ids.len() as f64)
        } else {
            ids.len() as f64
        };
        let weight = (1.0 + (all - holders + 0.5) / (holders + 0.5)).ln().powf(RARITY);
        ids.into_iter().for_each(|id| *nominees.entry(id).or_default() += weight);
        known.push(Term { hash, weight, common });
    }

    // An old memory may stand out only by holding several common terms.
    known.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    let common: Vec<_> = known.iter().filter(|term| term.common).collect();
    for together in (2..=common.len().min(3)).map(|count| &common[..count]) {
        let hashes: Vec<_> = together.iter().map(|term| term.hash.as_str()).collect();
        for id in words::postings(db, space, &hashes, NOMINEES)? {
            let weight = nominees.entry(id).or_default();
            *weight = weight.max(together.iter().map(|term| term.weight).sum());
        }
    }

    let mut seeds = Vec::new();
    for (id, _) in best(nominees, NOMINEES) {
        let hashes = words::hashes_of(db, id)?;
        let hashes: Vec<_> = hashes.split(' ').collect();
        let length = 1.0 - LENGTH_PENALTY
            + LENGTH_PENALTY * hashes.len() as f64 * all / shelved.words.max(1) as f64;
        let reasons = known.iter().enumerate().filter_map(|(number, term)| {
            let count = hashes.iter().filter(|hash| **hash == term.hash).count() as f64;
            (count > 0.0).then(|| (number, term.weight * count / (count + SATURATION * length)))
        });
        let reasons: Vec<_> = reasons.collect();
        // One word of a long query may be chance.
        seeds.push(Seed { id, sure: terms.len() < 4 || reasons.len() > 1, reasons });
    }
    seeds.sort_by(|a, b| b.score().total_cmp(&a.score()));
    seeds.truncate(most);
    Ok(seeds)
}
