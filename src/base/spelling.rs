//! Offers a known name for one that was mistyped.

/// "; did you mean `x`?" if a known name is close to this one, and else nothing.
pub fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let distance = |known: &str| match known.strip_prefix("animus.") {
        Some(short) if short == name => 0,
        _ => strsim::osa_distance(&known.to_lowercase(), &name.to_lowercase()),
    };
    let nearest = known.into_iter().map(|known| (distance(known), known)).min();
    let close = nearest.filter(|(distance, _)| *distance <= (name.len() / 3).clamp(1, 4));
    close.map(|(_, known)| format!("; did you mean `{known}`?")).unwrap_or_default()
}
