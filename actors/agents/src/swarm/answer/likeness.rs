//! Decides whether two answers are the same, different or close. A false match gives a wrong
//! result, whereas a false split costs a few calls, so the rules match only what is certain.

use std::collections::HashMap;

use super::{
    meaning::{Kind, Meaning},
    structured, units, words,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Likeness {
    Same,
    /// The rules cannot tell, and a judge may.
    Close,
    Different,
}

pub(super) fn likeness(a: &Meaning, b: &Meaning) -> Likeness {
    let is_text_of = |text: &Meaning, option: &Meaning| option.option_text() == Some(&text.key());
    if a.is_same(b) || is_text_of(a, b) || is_text_of(b, a) {
        Likeness::Same
    } else if may_equal(a, b) {
        Likeness::Close
    } else {
        Likeness::Different
    }
}

fn may_equal(a: &Meaning, b: &Meaning) -> bool {
    if a.value == b.value {
        let measure = |meaning: &Meaning| {
            let is_quantity = matches!(meaning.kind, Kind::Quantity(_));
            meaning.detail.clone().filter(|unit| is_quantity && units::is_measure(unit))
        };
        return measure(a).zip(measure(b)).is_none_or(|(a, b)| a == b);
    }
    match (&a.kind, &b.kind) {
        (Kind::Fields(a), Kind::Fields(b)) => structured::may_equal(a, b),
        (Kind::Fields(_) | Kind::Verbatim | Kind::Exact | Kind::CannotTell, _)
        | (_, Kind::Fields(_) | Kind::Verbatim | Kind::Exact | Kind::CannotTell) => false,
        (Kind::Letter { .. }, Kind::Letter { .. }) => a.value.eq_ignore_ascii_case(&b.value),
        (Kind::Letter { is_listed }, other) | (other, Kind::Letter { is_listed }) => {
            *is_listed
                || a.option_text().or(b.option_text()).is_some()
                || matches!(other, Kind::Words { .. }) && words::resemble(&a.value, &b.value)
        }
        (Kind::Quantity(a), Kind::Quantity(b)) => a.may_equal(b),
        (Kind::Date(of_a), Kind::Date(of_b)) => {
            // One date may leave out the year or the day.
            let is_part = |a: &str, b: &str| b.contains(a.trim_start_matches('-'));
            of_a.iter().any(|a| of_b.iter().any(|b| is_part(a, b) || is_part(b, a)))
        }
        (Kind::Formula, Kind::Formula | Kind::Quantity(_)) | (Kind::Quantity(_), Kind::Formula) => {
            true
        }
        (Kind::Words { is_listed: true }, Kind::Words { is_listed: true }) => {
            a.value.eq_ignore_ascii_case(&b.value)
        }
        _ => !words::contradict(&a.key(), &b.key()),
    }
}

/// Returns a number for each answer, which is equal for those that count as one.
///
/// An answer that leaves something out joins the fuller ones only if they agree in it. So `7` joins
/// `7 km`, unless there is a `7 m` too.
pub(super) fn groups(meanings: &[&Meaning]) -> Vec<usize> {
    let options = agreed(meanings, |meaning| Some((meaning.option_text()?, &meaning.value)));
    let names = agreed(meanings, |meaning| Some((&meaning.value, meaning.name.as_deref()?)));
    let details = agreed(meanings, |meaning| Some((&meaning.value, meaning.detail.as_deref()?)));
    let mut numbers = HashMap::new();
    let mut groups = Vec::new();
    for (index, meaning @ Meaning { value, name, detail, .. }) in (0..).zip(meanings) {
        let full = match options.get_key_value(&*meaning.key()) {
            Some((text, Some(letter))) => (*letter, None, Some(*text)),
            _ => (
                &**value,
                name.as_deref().or_else(|| *names.get(&**value)?),
                detail.as_deref().or_else(|| *details.get(&**value)?),
            ),
        };
        groups.push(*numbers.entry(full).or_insert(index));
    }
    groups
}

/// Returns, for each key, the value that all answers with this key give, or `None` if they differ.
fn agreed<'a>(
    meanings: &[&'a Meaning],
    entry: impl Fn(&'a Meaning) -> Option<(&'a str, &'a str)>,
) -> HashMap<&'a str, Option<&'a str>> {
    let mut agreed = HashMap::new();
    for (key, value) in meanings.iter().copied().filter_map(entry) {
        agreed.entry(key).or_insert(Some(value)).take_if(|known| *known != value);
    }
    agreed
}
