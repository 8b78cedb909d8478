//! Reciprocal Rank Fusion of what the tiers find.

use std::collections::HashMap;

use ghostswarm_protocol::{MemoryId, Tier};

/// How many memories a tier ranks.
pub const DEPTH: usize = 100;
/// The constant of Reciprocal Rank Fusion. The usual 60 suits many rankers with long lists. With
/// few rankers, it would let a memory that two rank low beat a memory that one ranks first.
const RRF_K: f64 = 5.0;

/// Memories with their scores, best first.
pub type Hits = Vec<(MemoryId, f64)>;

/// What one tier found for a query.
#[derive(Debug, Default)]
pub struct TierResult {
    pub hits: Hits,
    /// The tier judges at least one hit to be relevant, and not merely the nearest available.
    pub confident: bool,
}

/// Returns the `limit` highest scores. Among equal scores, the newer memory comes first.
pub fn best(scores: impl IntoIterator<Item = (MemoryId, f64)>, limit: usize) -> Hits {
    let order = |a: &(MemoryId, f64), b: &(MemoryId, f64)| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0));
    let mut hits: Hits = scores.into_iter().collect();
    if hits.len() > limit {
        hits.select_nth_unstable_by(limit, order);
        hits.truncate(limit);
    }
    hits.sort_unstable_by(order);
    hits
}

/// Fuses the rankings. Returns each memory with its score and the tier that ranked it highest, best
/// first.
pub fn fuse(results: &[(Tier, TierResult)]) -> Vec<(MemoryId, f64, Tier)> {
    // Weak keyword matches are dropped only if the vector search ran and no tier found anything
    // relevant.
    let vetoed = results.iter().any(|(tier, _)| *tier == Tier::Vectors);
    if vetoed && !results.iter().any(|(_, result)| result.confident) {
        return Vec::new();
    }
    let mut fused = HashMap::<MemoryId, (f64, (usize, Tier))>::new();
    for (tier, result) in results {
        for (rank, (id, _)) in result.hits.iter().enumerate() {
            let (score, highest) = fused.entry(*id).or_insert((0.0, (rank, *tier)));
            *score += 1.0 / (RRF_K + 1.0 + rank as f64);
            if rank < highest.0 {
                *highest = (rank, *tier);
            }
        }
    }
    let ranked = best(fused.iter().map(|(id, (score, _))| (*id, *score)), usize::MAX);
    ranked.into_iter().map(|(id, score)| (id, score, fused[&id].1.1)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(tier: Tier, ids: &[i64], confident: bool) -> (Tier, TierResult) {
        (tier, TierResult { hits: ids.iter().map(|id| (MemoryId(*id), 1.0)).collect(), confident })
    }

    #[test]
    fn what_two_tiers_rank_well_beats_what_one_ranks_first() {
        let fused =
            fuse(&[found(Tier::Episodes, &[1, 2, 3], true), found(Tier::Vectors, &[4, 3], false)]);
        let order: Vec<_> = fused.iter().map(|(id, _, tier)| (id.0, *tier)).collect();
        assert_eq!(
            order,
            [(3, Tier::Vectors), (4, Tier::Vectors), (1, Tier::Episodes), (2, Tier::Episodes)]
        );
    }

    #[test]
    fn a_weak_keyword_match_counts_only_without_a_vector_search() {
        assert_eq!(fuse(&[found(Tier::Episodes, &[1], false)]).len(), 1);
        assert!(
            fuse(&[found(Tier::Episodes, &[1], false), found(Tier::Vectors, &[], false)])
                .is_empty()
        );
    }
}
