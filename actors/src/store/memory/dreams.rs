//! What dreaming keeps.
