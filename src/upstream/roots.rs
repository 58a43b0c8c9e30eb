//! The folders that a local server is told it works in. They come from the settings, never from a client.

use serde::Serialize;
use url::Url;

use super::instance::UpstreamInstance;

pub const METHOD: &str = "roots/list";

#[derive(Serialize)]
pub struct Roots {
    roots: Vec<Root>,
}

#[derive(Serialize)]
struct Root {
    uri: Url,
}

/// None if its settings name none. It is then not offered any.
pub fn listed(instance: &UpstreamInstance) -> Option<Roots> {
    let root = |folder: &String| {
        let uri = Url::from_file_path(instance.project().path(instance.fill(folder).ok()?)).ok()?;
        Some(Root { uri })
    };
    let roots = Vec::from_iter(instance.upstream.program()?.roots.iter().filter_map(root));
    (!roots.is_empty()).then_some(Roots { roots })
}
