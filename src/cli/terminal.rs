//! Writing text to the terminal safely.

use console::style;

/// Removes control characters, so that a model's text cannot send escape sequences to the terminal.
pub fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && !matches!(character, '\n' | '\t'), "")
}

/// Prints a dimmed line on standard error.
pub fn print_notice(text: &str) {
    eprintln!("{}", style(printable(text)).for_stderr().dim());
}
