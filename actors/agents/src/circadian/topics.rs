//! Chooses the topic for self-play. The model learns most where it neither always passes nor always
//! fails.

use ghostswarm_protocol::{RunError, Topic};

const MAX_TOPIC_BYTES: usize = 200;

pub(super) fn check_topic(topic: &str) -> Result<(), RunError> {
    let fits = !topic.trim().is_empty() && topic.len() <= MAX_TOPIC_BYTES;
    fits.then_some(()).ok_or_else(|| {
        RunError::invalid("topic", format!("`topic` must have 1 to {MAX_TOPIC_BYTES} bytes"))
    })
}

/// Picks the configured or already practised topic whose pass rate is nearest one half. An untried
/// topic counts as one half, and a topic whose challenges were often invalid ranks lower.
pub(super) fn pick(configured: &[String], mut known: Vec<Topic>) -> Option<String> {
    let untried: Vec<_> =
        configured.iter().filter(|name| known.iter().all(|topic| topic.topic != **name)).collect();
    known.extend(untried.into_iter().map(|name| Topic { topic: name.clone(), ..Topic::default() }));
    let priority = |Topic { tries, passed, unfit, .. }: &Topic| {
        let rate = f64::from(passed + 1) / f64::from(tries + 2);
        rate * (1.0 - rate) * f64::from(tries + 1) / f64::from(tries + unfit + 1)
    };
    let best = known
        .into_iter()
        .min_by(|a, b| priority(b).total_cmp(&priority(a)).then(a.tries.cmp(&b.tries)));
    best.map(|topic| topic.topic)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn practice_goes_to_the_untried_and_then_to_the_middling() {
        let known =
            [("easy", 10, 10, 0), ("hard", 10, 0, 0), ("middling", 10, 4, 0), ("unfit", 2, 1, 9)];
        let known = known.map(|(topic, tries, passed, unfit)| Topic {
            topic: topic.into(),
            tries,
            passed,
            unfit,
        });
        assert_eq!(pick(&["easy".into()], known.to_vec()).unwrap(), "middling");
        assert_eq!(pick(&["new".into()], known.to_vec()).unwrap(), "new");
    }
}
