//! Counts, lists and tables for a person.

use std::fmt::Display;

use comfy_table::{Table, presets};

/// `count(2, "case")` is "2 cases".
pub fn count(number: usize, noun: &str) -> String {
    match (number, noun.strip_suffix('y')) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{number} {stem}ies"),
        (_, None) => format!("{number} {noun}s"),
    }
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub fn table(header: Vec<&str>, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.iter().map(|title| title.to_uppercase()));
    table.add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub fn indented(text: impl Display) -> String {
    text.to_string().lines().map(|line| format!("    {line}\n")).collect()
}

/// The first few, and how many more there are.
pub fn some_of(items: &[impl Display]) -> String {
    const SHOWN: usize = 6;
    match items.len().checked_sub(SHOWN + 1) {
        None | Some(0) => list(items),
        Some(more) => format!("{} and {} more", list(&items[..SHOWN]), more + 1),
    }
}
