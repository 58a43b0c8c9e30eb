//! What a workflow must not let a caller see or change.
