//! Reciprocal Rank Fusion of what the tiers find.

use std::collections::HashMap;

use ghostswarm_protocol::{MemoryId, Tier};

/// How many memories a tier ranks.
pub const DEPTH: usize = 100;
/// The usual 60 suits many rankers of long lists. With a few, it lets a memory that two rank low
/// beat one that one ranks first.
const DAMPING: f64 = 5.0;

/// Best first.
pub type Hits = Vec<(MemoryId, f64)>;

/// One tier's answer.
#[derive(Debug, Default)]
pub struct Finding {
    pub hits: Hits,
    /// It takes something in them to be relevant, and not merely the nearest that there is.
    pub sure: bool,
}

/// The `most` highest scores. Among equals, the newer memory comes first.
pub fn best(scores: impl IntoIterator<Item = (MemoryId, f64)>, most: usize) -> Hits {
    let order = |a: &(MemoryId, f64), b: &(MemoryId, f64)| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0));
    let mut hits: Hits = scores.into_iter().collect();
    if hits.len() > most {
        hits.select_nth_unstable_by(most, order);
        hits.truncate(most);
    }
    hits.sort_unstable_by(order);
    hits
}

/// Each memory with its score and the tier that ranked it highest, best first.
pub fn fuse(findings: &[(Tier, Finding)]) -> Vec<(MemoryId, f64, Tier)> {
    // A stray word counts unless the vectors have looked, and found nothing alike.
    let vetoed = findings.iter().any(|(tier, _)| *tier == Tier::Vectors);
    if vetoed && !findings.iter().any(|(_, finding)| finding.sure) {
        return Vec::new();
    }
    let mut fused = HashMap::<MemoryId, (f64, (usize, Tier))>::new();
    for (tier, finding) in findings {
        for (rank, (id, _)) in finding.hits.iter().enumerate() {
            let (score, highest) = fused.entry(*id).or_insert((0.0, (rank, *tier)));
            *score += 1.0 / (DAMPING + 1.0 + rank as f64);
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

    fn found(tier: Tier, ids: &[i64], sure: bool) -> (Tier, Finding) {
        (tier, Finding { hits: ids.iter().map(|id| (MemoryId(*id), 1.0)).collect(), sure })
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
    fn a_stray_word_counts_only_while_the_vectors_cannot_say() {
        assert_eq!(fuse(&[found(Tier::Episodes, &[1], false)]).len(), 1);
        assert!(
            fuse(&[found(Tier::Episodes, &[1], false), found(Tier::Vectors, &[], false)])
                .is_empty()
        );
    }
}
