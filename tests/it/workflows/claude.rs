//! The real Claude Code as a provider, against a Messages API on loopback.
