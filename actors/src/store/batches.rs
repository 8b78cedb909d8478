//! The rows of batches.
