//! Compares task titles, so that a task which is planned twice is recognised.

/// Whether two titles differ only in case, spacing and the punctuation between words.
pub fn same_title(one: &str, other: &str) -> bool {
    title_key(one) == title_key(other)
}

pub(super) fn title_key(title: &str) -> String {
    let words = title
        .split_whitespace()
        .map(|word| word.trim_matches(['.', ',', '!', '?', ':', ';', '"', '\'']));
    words.collect::<Vec<_>>().join(" ").to_lowercase()
}
