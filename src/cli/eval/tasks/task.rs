//! One task of an evaluation.

#[derive(Debug, PartialEq)]
pub struct Task {
    /// The line of the file on which the task starts.
    pub line: usize,
    pub text: String,
    /// Any of these is right.
    pub expected: Vec<String>,
}
