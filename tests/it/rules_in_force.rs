//! A policy that its author believes is in force either is, or is reported.
