//! Keeps a running gateway's rules in step with the project's files.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::catalog::Action;
use crate::config::Project;
use crate::error::{ErrorCode, Result};
use crate::policy::{Rulebook, Sources};

/// Files are compared by content, because sizes and times can stay the same through an edit.
const RECHECK: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Current {
    site: Mutex<Option<Loaded>>,
    builtin: OnceLock<Result<Arc<Rulebook>>>,
}

struct Loaded {
    checked: Instant,
    sources: Option<Sources>,
    rules: Result<Arc<Rulebook>>,
}

impl Current {
    /// While a file is broken this is its error: the last good rules are not kept in use.
    pub fn site(&self, project: &Project, actions: &'static [Action]) -> Result<Arc<Rulebook>> {
        let mut loaded = self.site.lock();
        if let Some(loaded) = loaded.as_ref().filter(|loaded| loaded.checked.elapsed() < RECHECK) {
            return loaded.rules.clone();
        }
        let checked = Instant::now();
        let sources = Sources::read(project);
        let rules = match (&sources, loaded.take()) {
            (Ok(sources), Some(last)) if last.sources.as_ref() == Some(sources) => last.rules,
            _ => sources
                .clone()
                .and_then(|sources| Rulebook::new(sources, actions, Some(project)))
                .map(Arc::new),
        };
        let rules = rules.map_err(|error| error.with_code(ErrorCode::Unavailable));
        *loaded = Some(Loaded { checked, sources: sources.ok(), rules: rules.clone() });
        rules
    }

    #[cfg(test)]
    pub fn impose(&self, rules: Arc<Rulebook>) {
        let never_stale = Instant::now() + Duration::from_secs(86_400);
        *self.site.lock() = Some(Loaded { checked: never_stale, sources: None, rules: Ok(rules) });
    }

    pub fn builtin(&self, actions: &'static [Action]) -> Result<Arc<Rulebook>> {
        self.builtin.get_or_init(|| Rulebook::new(Sources::builtin(), actions, None).map(Arc::new)).clone()
    }
}
