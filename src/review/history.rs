//! The rules that were in force at an earlier time.
