//! Procedures on their way to being tools.
