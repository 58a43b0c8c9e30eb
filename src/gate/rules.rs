//! Keeps a running gateway's rules in step with the project's files.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::catalog::Action;
use crate::config::Project;
use crate::error::{ErrorCode, Result};
use crate::policy::{Rulebook, Sources};

/// No call is decided by files that were read longer ago. A server reads them sooner, between calls.
const OLDEST: Duration = Duration::from_millis(600);

#[derive(Default)]
pub struct CurrentRules {
    /// The site's rules, and when reading their files began.
    site: Mutex<Option<(Instant, Result<Arc<Rulebook>>)>>,
    /// What they were made from. It is held while the files are read, so one thread reads at a time.
    sources: Mutex<Option<Sources>>,
    builtin: OnceLock<Result<Arc<Rulebook>>>,
}

impl CurrentRules {
    /// While a file is broken this is its error: the last good rules are not kept in use.
    pub fn site(&self, project: &Project, actions: &'static [Action]) -> Result<Arc<Rulebook>> {
        self.at_hand().unwrap_or_else(|| {
            let mut sources = self.sources.lock();
            self.at_hand().unwrap_or_else(|| self.read(&mut sources, project, actions))
        })
    }

    /// The rules, if the files need not be read again.
    fn at_hand(&self) -> Option<Result<Arc<Rulebook>>> {
        self.site.lock().as_ref().filter(|(read, _)| read.elapsed() < OLDEST).map(|(_, rules)| rules.clone())
    }

    pub fn refresh(&self, project: &Project, actions: &'static [Action]) -> Result<Arc<Rulebook>> {
        self.read(&mut self.sources.lock(), project, actions)
    }

    /// Files are compared by content, because sizes and times can stay the same through an edit.
    fn read(
        &self,
        known: &mut Option<Sources>,
        project: &Project,
        actions: &'static [Action],
    ) -> Result<Arc<Rulebook>> {
        let began = Instant::now();
        let (sources, last) = (Sources::read(project), self.site.lock().clone());
        let rules = match (&sources, last) {
            (Ok(sources), Some((_, rules))) if known.as_ref() == Some(sources) => rules,
            _ => sources
                .clone()
                .and_then(|sources| Rulebook::new(sources, actions, Some(project)))
                .map(Arc::new),
        };
        let rules = rules.map_err(|error| error.with_code(ErrorCode::Unavailable));
        *known = sources.ok();
        *self.site.lock() = Some((began, rules.clone()));
        rules
    }

    #[cfg(test)]
    pub fn impose(&self, rules: Arc<Rulebook>) {
        let never_stale = Instant::now() + Duration::from_secs(86_400);
        *self.site.lock() = Some((never_stale, Ok(rules)));
    }

    pub fn builtin(&self, actions: &'static [Action]) -> Result<Arc<Rulebook>> {
        self.builtin.get_or_init(|| Rulebook::new(Sources::builtin(), actions, None).map(Arc::new)).clone()
    }
}
