//! What the outside can ask of a batch.
//! Rows are stored with their run through `Terms::along`, which `Runtime::submit` takes.
