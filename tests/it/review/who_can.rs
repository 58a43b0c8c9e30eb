//! `policy who-can`.

pub fn cases() -> Vec<crate::isolation::Case> {
    Vec::new()
}
