//! Tests of the vector index in each of its search methods.

use std::{collections::BTreeMap, thread};

use fastrand::Rng;

use super::{graph::Graph, *};

const NEVER: usize = usize::MAX;

fn normalised(values: impl Iterator<Item = f32>) -> Vec<f32> {
    let values: Vec<_> = values.collect();
    let length = values.iter().map(|value| value * value).sum::<f32>().sqrt();
    values.iter().map(|value| value / length).collect()
}

fn random(rng: &mut Rng, dimensions: usize) -> Vec<f32> {
    normalised((0..dimensions).map(|_| rng.f32() - 0.5))
}

fn filled(vectors: &[Vec<f32>], exact_up_to: usize, graph_from: usize) -> Index {
    let index = Index::sized(vectors[0].len(), Sizes { exact_up_to, graph_from });
    vectors.iter().zip(0..).for_each(|(vector, id)| index.add(id, vector));
    index
}

fn wait_for_the_builder(index: &Index) {
    while index.shared.read().building {
        thread::yield_now();
    }
}

fn ids(index: &Index, query: &[f32], k: usize) -> Vec<i64> {
    index.nearest(query, k).into_iter().map(|(id, _)| id).collect()
}

/// Returns the share of the exact top ten that `index` finds.
fn recall(index: &Index, vectors: &[Vec<f32>], queries: &[Vec<f32>]) -> f32 {
    let exact = filled(vectors, NEVER, NEVER);
    let hits = queries.iter().map(|query| {
        let found = ids(index, query, 10);
        ids(&exact, query, 10).iter().filter(|id| found.contains(id)).count()
    });
    hits.sum::<usize>() as f32 / (10 * queries.len()) as f32
}

#[test]
fn the_best_come_first_and_equals_by_id() {
    let index = Index::new(2);
    for (id, vector) in [(9, [0.0, 1.0]), (-4, [0.0, 1.0]), (5, [1.0, 0.0]), (7, [0.6, 0.8])] {
        index.add(id, &vector);
    }
    assert_eq!(index.nearest(&[0.0, 1.0], 3), [(-4, 1.0), (9, 1.0), (7, 0.8)]);
    assert_eq!(ids(&index, &[1.0, 0.0], usize::MAX), [5, 7, -4, 9]);
    assert_eq!(index.nearest(&[1.0, 0.0], 0), []);
}

#[test]
fn a_wrong_length_is_ignored() {
    let index = Index::new(2);
    index.add(1, &[1.0, 0.0]);
    index.add(1, &[1.0]);
    index.add(2, &[0.0, 0.0, 1.0]);
    assert_eq!(index.nearest(&[1.0, 0.0], 5), [(1, 1.0)]);
    assert_eq!(index.nearest(&[1.0], 5), []);
}

#[test]
fn ten_vectors_cost_little_more_than_themselves() {
    let rng = &mut Rng::with_seed(1);
    let index = Index::new(384);
    (0..10).for_each(|id| index.add(id, &random(rng, 384)));
    assert!((15_360..16_500).contains(&index.bytes()), "{}", index.bytes());
}

#[test]
fn sketches_find_the_nearest_of_random_lopsided_and_sparse_vectors() {
    let shapes: [fn(&mut Rng) -> Vec<f32>; 3] = [
        |rng| random(rng, 96),
        |rng| normalised((0..96).map(|_| rng.f32() + 2.0)),
        |rng| normalised((0..96).map(|_| if rng.u8(..8) == 0 { rng.f32() } else { 1e-6 })),
    ];
    for (number, shape) in shapes.into_iter().enumerate() {
        let rng = &mut Rng::with_seed(2);
        let vectors: Vec<_> = (0..4020).map(|_| shape(rng)).collect();
        let (queries, vectors) = vectors.split_at(20);
        let index = filled(vectors, 500, NEVER);
        assert!(index.shared.read().table.candidates(&queries[0], 10, 0..4000).len() < 1200);
        assert!(recall(&index, vectors, queries) >= 0.99, "shape {number}");
    }
}

#[test]
fn a_graph_answers_from_the_start_and_is_not_blinded_by_duplicates() {
    let rng = &mut Rng::with_seed(3);
    let same = random(rng, 8);
    let vectors: Vec<_> =
        (0..900).map(|at| if at % 3 == 0 { random(rng, 8) } else { same.clone() }).collect();
    let queries: Vec<_> = (0..20).map(|_| random(rng, 8)).collect();
    let index = filled(&vectors, NEVER, 100);
    assert!(recall(&index, &vectors, &queries) >= 0.99);

    wait_for_the_builder(&index);
    assert_eq!(index.indexed(), 900);
    assert!(index.shared.read().graph.as_ref().unwrap().is_trusted());
    assert!(recall(&index, &vectors, &queries) >= 0.99);
    // Vector 1 is the one that represents its duplicates in the graph.
    index.remove(1);
    assert_eq!(ids(&index, &same, 3), [2, 4, 5]);
    assert_eq!(index.indexed(), 899);
}

#[test]
fn a_graph_that_fails_its_trials_is_not_used() {
    let vectors = [vec![1.0, 0.0], vec![0.0, 1.0], vec![0.6, 0.8]];
    let index = filled(&vectors, NEVER, NEVER);
    // The graph claims to cover two slots, but holds only the first.
    let mut graph = Graph::new();
    let state = &mut *index.shared.write();
    graph.plan(&state.table, 1).iter().for_each(|point| graph.points.insert(point));
    graph.cover(2, None);
    assert_eq!(graph.trial(&state.table), Some(0.5));
    (0..10).for_each(|_| graph.cover(2, graph.trial(&state.table)));
    assert!(!graph.is_trusted() && !graph.is_unusable());
    (0..100).for_each(|_| graph.cover(2, graph.trial(&state.table)));
    assert!(graph.is_unusable());
}

#[test]
fn replacing_and_removing_hold_while_others_search_and_the_graph_is_rebuilt() {
    let index = Index::sized(8, Sizes { exact_up_to: 30, graph_from: 60 });
    let (rng, mut expected) = (&mut Rng::with_seed(4), BTreeMap::new());
    thread::scope(|scope| {
        scope.spawn(|| {
            let rng = &mut Rng::with_seed(5);
            for _ in 0..300 {
                let mut found = ids(&index, &random(rng, 8), 20);
                found.sort_unstable();
                assert!(found.is_sorted_by(|a, b| a < b), "{found:?}");
            }
        });
        for _ in 0..1500 {
            let (id, vector) = (rng.i64(0..200), random(rng, 8));
            if rng.u8(..4) == 0 {
                index.remove(id);
                expected.remove(&id);
            } else {
                index.add(id, &vector);
                expected.insert(id, vector);
            }
        }
    });
    wait_for_the_builder(&index);
    assert_eq!((index.len(), index.indexed()), (expected.len(), expected.len()));
    assert_eq!(ids(&index, &random(rng, 8), 500).len(), expected.len());
    for (id, vector) in &expected {
        assert_eq!(ids(&index, vector, 1), [*id]);
    }
}

#[test]
fn the_builder_lets_go_of_an_index_that_is_dropped() {
    let rng = &mut Rng::with_seed(6);
    let vectors: Vec<_> = (0..20_000).map(|_| random(rng, 8)).collect();
    let dropped = Arc::downgrade(&filled(&vectors, NEVER, vectors.len()).shared);
    // The second index needs two steps, so it finishes after any step that the dropped index had
    // begun.
    wait_for_the_builder(&filled(&vectors[..40], NEVER, 40));
    assert!(dropped.upgrade().is_none());
}
