//! Tests of the task tree, by example and with random trees.

use ghostswarm_protocol::{FollowUp, Needs, NewTask, Task, TaskChange, TaskStatus};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::Tree;

fn tasks(list: Value) -> Vec<NewTask> {
    let mut list = list.as_array().unwrap().clone();
    list.iter_mut().for_each(|task| task["title"] = task["id"].clone());
    serde_json::from_value(list.into()).unwrap()
}

fn tree(list: Value) -> Tree {
    let mut tree = Tree::default();
    tree.add(tasks(list)).unwrap();
    tree
}

/// Runs one task at a time, and returns the ids in the order they ran, with fallbacks in upper
/// case. The tasks in `failing` fail, and the last candidate is chosen as the best.
fn order(tree: &mut Tree, failing: &str) -> String {
    let mut order = String::new();
    while let Some(Task { id, fell_back, .. }) = tree.next().cloned() {
        order += &if fell_back { id.to_uppercase() } else { id.clone() };
        if let Some(best) = tree.candidates(&id).last().map(|task| task.id.clone()) {
            tree.choose(&id, &best).unwrap();
            continue;
        }
        tree.start(&id, "run".into()).unwrap();
        tree.finish(&id, if failing.contains(&id) && !fell_back { Err("no") } else { Ok(&id) })
            .unwrap();
    }
    order
}

fn set(tree: &mut Tree, id: &str, status: TaskStatus) {
    tree.change(id, TaskChange { status: Some(status), ..TaskChange::default() }).unwrap();
}

#[test]
fn a_cycle_is_refused_with_its_path_and_changes_nothing() {
    for (list, path) in [
        (json!([{"id": "a", "depends_on": ["a"]}]), "a -> a"),
        (json!([{"id": "a", "parent": "a"}]), "a -> a"),
        (json!([{"id": "a", "parent": "b"}, {"id": "b", "parent": "a"}]), "a -> b -> a"),
        (json!([{"id": "a"}, {"id": "b", "parent": "a", "depends_on": ["a"]}]), "a -> b -> a"),
        (json!([{"id": "a", "depends_on": ["b"]}, {"id": "b", "parent": "a"}]), "a -> b -> a"),
        (
            json!([{"id": "a", "depends_on": ["b"]}, {"id": "b", "depends_on": ["c"]}, {"id": "c", "depends_on": ["a"]}]),
            "a -> b -> c -> a",
        ),
    ] {
        let mut tree = tree(json!([{"id": "z"}]));
        let message = tree.add(tasks(list)).unwrap_err().message;
        assert!(message.ends_with(&format!(": {path}")), "{message}");
        assert_eq!(order(&mut tree, ""), "z");
    }
}

#[test]
fn a_parent_needs_all_any_or_the_best_of_its_children() {
    for (needs, failing, ran, result) in [
        ("all", "", "abcz", Some("a: a\nb: b\nc: c")),
        ("all", "b", "ab", None),
        ("any", "a", "abz", Some("b")),
        ("any", "abc", "abc", None),
        ("best", "c", "abcpz", Some("b")),
        ("best", "bc", "abcz", Some("a")),
    ] {
        let mut tree = tree(json!([
            {"id": "z", "depends_on": ["p"]}, {"id": "p", "needs": needs},
            {"id": "a", "parent": "p"}, {"id": "b", "parent": "p"}, {"id": "c", "parent": "p"},
        ]));
        assert_eq!((order(&mut tree, failing).as_str(), tree.is_done()), (ran, result.is_some()));
        let parent = tree.get("p").unwrap();
        assert_eq!(parent.result.as_deref().filter(|_| parent.status == TaskStatus::Done), result);
    }
}

#[test]
fn a_fallback_takes_the_place_of_a_failed_task_or_parent() {
    let mut tree = tree(json!([
        {"id": "a", "fallback": "x"}, {"id": "p", "fallback": "x"},
        {"id": "b", "parent": "p"}, {"id": "c", "parent": "p"},
    ]));
    assert_eq!((order(&mut tree, "ab").as_str(), tree.is_done()), ("aAbP", true));
}

#[test]
fn a_person_can_approve_a_waiting_task_and_retry_a_failed_one() {
    let mut tree = tree(json!([
        {"id": "p", "wait": true}, {"id": "a", "parent": "p"}, {"id": "b", "depends_on": ["p"]},
        {"id": "c"}, {"id": "d", "priority": 1},
    ]));
    assert_eq!(order(&mut tree, ""), "dc");
    set(&mut tree, "p", TaskStatus::Pending);
    assert_eq!(order(&mut tree, "a"), "a");
    set(&mut tree, "p", TaskStatus::Pending);
    assert_eq!((order(&mut tree, "").as_str(), tree.is_done()), ("ab", true));
}

#[test]
fn a_result_adds_and_reorders_tasks_without_duplicates_or_endless_growth() {
    let mut tree = tree(json!([{"id": "a"}, {"id": "b"}, {"id": "c"}]));
    tree.start("a", "run".into()).unwrap();
    let asked = [
        ("C.", Some(9)),
        ("A", None),
        ("new", Some(5)),
        ("New!", None),
        ("more", None),
        ("too many", None),
    ];
    let asked = asked.map(|(title, priority)| FollowUp { title: title.into(), priority });
    assert_eq!(tree.follow_up("a", &"run".into(), &asked, 2), Ok(2));
    tree.finish("a", Ok("")).unwrap();
    assert_eq!(order(&mut tree, ""), "ct4bt5");
}

fn any_tasks() -> impl Strategy<Value = Vec<NewTask>> {
    let earlier = prop::collection::vec(any::<usize>(), 0..3);
    let task = (prop::option::of(any::<usize>()), earlier, -2..3, 0..3usize, 0..8u8);
    prop::collection::vec(task, 1..25).prop_map(|drawn| {
        let made = drawn.into_iter().enumerate().map(
            |(at, (parent, others, priority, needs, variant))| {
                let id = |other: usize| Some(format!("n{}", other.checked_rem(at)?));
                NewTask {
                    id: Some(format!("n{at}")),
                    title: "task".into(),
                    parent: parent.and_then(id),
                    depends_on: Some(others.into_iter().filter_map(id).collect()),
                    priority: Some(priority),
                    needs: Some([Needs::All, Needs::Any, Needs::Best][needs]),
                    fallback: (variant < 2).then(|| "other way".into()),
                    wait: Some(variant == 2),
                    ..NewTask::default()
                }
            },
        );
        made.collect()
    })
}

/// Checks each parent's status against its children, without using the tree's derived state.
fn check_parents(tree: &Tree) {
    for parent in tree.tasks().iter().filter(|task| !task.detached) {
        let children = tree.tasks().iter().filter(|task| task.parent.as_ref() == Some(&parent.id));
        let children: Vec<_> = children.map(|task| task.status).collect();
        let has = |status| children.contains(&status);
        let all_ended =
            children.iter().all(|status| status.is_met() || *status == TaskStatus::Failed);
        match (parent.status, parent.needs) {
            _ if children.is_empty() => {}
            (TaskStatus::Done, Needs::All) => {
                assert!(children.iter().all(|status| status.is_met()))
            }
            (TaskStatus::Done, Needs::Any) => assert!(has(TaskStatus::Done)),
            (TaskStatus::Done, Needs::Best) => assert!(has(TaskStatus::Done) && all_ended),
            (TaskStatus::Failed, Needs::All) => assert!(has(TaskStatus::Failed)),
            (TaskStatus::Failed, _) => assert!(all_ended && !has(TaskStatus::Done)),
            (TaskStatus::Pending, Needs::All) => assert!(!all_ended && !has(TaskStatus::Failed)),
            (TaskStatus::Pending, Needs::Any) => assert!(!all_ended && !has(TaskStatus::Done)),
            (TaskStatus::Pending, Needs::Best) => {}
            (status, _) => assert!(
                status == TaskStatus::Skipped && children.iter().all(|child| *child == status)
            ),
        }
    }
}

proptest! {
    #[test]
    fn every_order_of_starts_and_ends_keeps_the_rules(
        new in any_tasks(),
        moves in prop::collection::vec(any::<u8>(), 200),
        may_fail: bool,
    ) {
        let mut tree = Tree::default();
        // A task that would close a cycle is refused, and so is any task that refers to it.
        new.into_iter().for_each(|task| drop(tree.add(vec![task])));
        let (mut running, mut stored) = (Vec::new(), std::collections::BTreeMap::new());
        for draw in moves {
            let waiting = tree.awaiting_approval().next().map(|task| task.id.clone());
            if let Some(id) = tree.next().map(|task| task.id.clone()).filter(|_| running.is_empty() || draw % 2 == 0) {
                prop_assert!(tree.prerequisites(&id).all(|other| other.status.is_met()));
                match tree.candidates(&id).first().map(|task| task.id.clone()) {
                    Some(best) => tree.choose(&id, &best).unwrap(),
                    None => {
                        tree.start(&id, "run".into()).unwrap();
                        running.push(id);
                    }
                }
            } else if !running.is_empty() {
                let id: String = running.swap_remove(usize::from(draw) % running.len());
                tree.finish(&id, if may_fail && draw % 3 == 0 { Err("no") } else { Ok("yes") }).unwrap();
            } else if let Some(id) = waiting {
                set(&mut tree, &id, TaskStatus::Pending);
            }
            check_parents(&tree);
            stored.extend(tree.take_changes().tasks.into_iter().map(|task| (task.number, task)));
            let restored = Tree::restore(stored.values().cloned().collect(), 0).unwrap();
            prop_assert_eq!((restored.tasks(), restored.next()), (tree.tasks(), tree.next()));
        }
        prop_assert!(tree.next().is_none() && running.is_empty() && (may_fail || tree.is_done()));
        prop_assert!(tree.tasks().iter().all(|task| task.attempts <= 1 + u32::from(task.fell_back)));
    }
}
