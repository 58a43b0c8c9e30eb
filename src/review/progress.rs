//! A bar on a terminal's stderr, for work that can take long on a large site.

use indicatif::{ProgressBar, ProgressIterator, ProgressStyle};

/// The bar is cleared when the items end.
pub fn shown<T>(items: impl IntoIterator<Item = T>, work: &'static str) -> impl Iterator<Item = T> {
    let items = Vec::from_iter(items);
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}");
    let bar = ProgressBar::new(items.len() as u64)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    items.into_iter().progress_with(bar.with_message(work))
}
