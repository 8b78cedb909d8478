//! Finds columns and sheets by name, and lists their names in messages.

use ghostswarm_protocol::excerpt;

const NAMES_SHOWN: usize = 12;

/// Returns the indexes of the columns called `name`. Letter case is ignored only if no name matches
/// exactly.
pub fn named(names: &[&str], name: &str) -> Vec<usize> {
    let those = |fits: &dyn Fn(&str) -> bool| -> Vec<_> {
        (0..names.len()).filter(|index| fits(names[*index])).collect()
    };
    match those(&|other| other == name) {
        exact if exact.is_empty() => {
            those(&|other| other.to_lowercase() == name.trim().to_lowercase())
        }
        exact => exact,
    }
}

/// Formats the first few names for a message.
pub fn list(names: &[&str]) -> String {
    let shown = names.iter().take(NAMES_SHOWN).map(|name| format!("`{}`", excerpt(name, 40)));
    shown.chain((names.len() > NAMES_SHOWN).then(|| "…".into())).collect::<Vec<_>>().join(", ")
}
