//! What lessons come from, and are tried on.
