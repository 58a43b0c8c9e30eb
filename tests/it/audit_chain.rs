//! The audit trail as a hash chain.

pub fn cases() -> Vec<crate::isolation::Case> {
    Vec::new()
}
