//! A container engine.
