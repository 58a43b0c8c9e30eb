//! A store that is moved, deleted, restored or erased.
