//! Keeps a running gateway's rules in step with the project's files. A change counts once the
//! files have been still for a moment, and a new call waits for that.

#[cfg_attr(not(target_os = "linux"), path = "rules/no_notices.rs")]
mod notices;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use crate::base::error::{Error, ErrorCode, Result};
use crate::base::files::STILL;
use crate::model::catalog::Action;
use crate::model::config::Project;

use crate::policy::stamps::Stamps;
use crate::policy::{Rulebook, Sources};
use notices::Notices;

/// No call starts on files that were read longer ago. A server reads them sooner, between calls.
const OLDEST: Duration = Duration::from_millis(600);
/// How long a call waits for files that keep changing, before it fails.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
const BETWEEN_READINGS: Duration = Duration::from_millis(25);
/// A short command reads the files twice at most. Notices would only slow its exit.
const READINGS_WITHOUT_NOTICES: u64 = 2;

/// While a file is broken this is its error: the last good rules are not kept in use.
type Rules = Result<Arc<Rulebook>>;

#[derive(Default)]
pub struct CurrentRules {
    /// The site's rules, and when reading their files began.
    site: Mutex<Option<(Instant, Rules)>>,
    /// It is held while the files are read or waited for, so one thread does that at a time.
    reader: Mutex<Reader>,
    /// Tasks queue here for the reader, so that all their waiting takes one thread.
    tasks: tokio::sync::Mutex<()>,
    notices: OnceLock<Option<Notices>>,
    builtin: OnceLock<Rules>,
    /// How often the files have come to an error that they did not have before.
    pub failures: AtomicUsize,
    /// Some of the settings that were read are not in force.
    pub needs_restart: AtomicBool,
}

#[derive(Default)]
struct Reader {
    /// The last texts that counted, and what they came to.
    known: Option<(Sources, Rules)>,
    readings: u64,
}

impl CurrentRules {
    /// The rules in force. Once there are any this never waits: while the files are changing, the
    /// rules from before the change stand.
    pub fn site(&self, project: &Project, actions: &'static [Action]) -> Rules {
        let Some((read, rules)) = self.site.lock().clone() else {
            return self.refresh(project, actions);
        };
        if read.elapsed() < OLDEST {
            return rules;
        }
        let Some(mut reader) = self.reader.try_lock() else { return rules };
        match self.read_when_still(&reader, project, Duration::ZERO) {
            (began, Some(sources)) => self.put_in_force(began, reader.rules_of(sources, project, actions)),
            (_, None) => rules,
        }
    }

    /// Reads the files now. It blocks while they are changing.
    pub fn refresh(&self, project: &Project, actions: &'static [Action]) -> Rules {
        self.as_of(Instant::now(), project, actions)
    }

    /// The rules of a reading that began no earlier than `asked`.
    pub fn as_of(&self, asked: Instant, project: &Project, actions: &'static [Action]) -> Rules {
        let mut reader = self.reader.lock();
        if let Some(rules) = self.read_since(asked) {
            return rules;
        }
        reader.readings += 1;
        if reader.readings > READINGS_WITHOUT_NOTICES {
            self.notices.get_or_init(Notices::start);
        }

        let (began, sources) = self.read_when_still(&reader, project, LONGEST_WAIT);
        let rules = match sources {
            Some(sources) => reader.rules_of(sources, project, actions),
            None => Err(Error::unavailable(format!(
                "the policies or settings in {} keep changing, so they cannot be read",
                Project::FOLDER
            ))),
        };
        self.put_in_force(began, rules)
    }

    /// Has `read` done on a thread that may block, unless another task's reading makes that needless.
    pub async fn read_in_turn(&self, asked: Instant, read: impl FnOnce() + Send + 'static) -> Result<()> {
        let _turn = self.tasks.lock().await;
        if self.read_since(asked).is_none() && !self.are_up_to_date() {
            tokio::task::spawn_blocking(read).await.map_err(Error::internal)?;
        }
        Ok(())
    }

    /// When the last reading began, and its result unless the files were still changing.
    fn read_when_still(
        &self,
        reader: &Reader,
        project: &Project,
        timeout: Duration,
    ) -> (Instant, Option<Result<Sources>>) {
        let deadline = Instant::now() + timeout;
        // Texts that are in force need not settle again. After a long gap that does not hold: others
        // may have counted meanwhile, and these be a step in rewriting them.
        let in_force = reader.known.as_ref().filter(|_| self.are_recent()).map(|(sources, _)| sources);
        let mut first_seen: Option<(Stamps, Instant)> = None;
        loop {
            let (began, clock) = (Instant::now(), SystemTime::now());
            self.notices().inspect(|notices| notices.take());
            let stamps = Stamps::take(project);
            self.notices().inspect(|notices| notices.watch(project, &stamps));
            let sources = Sources::read(project);
            if sources.as_ref().is_ok_and(|sources| in_force == Some(sources)) {
                return (began, Some(sources));
            }
            // Where the files' times lie ahead of our clock, only watching them can tell.
            let unchanged = first_seen.take().filter(|(seen, _)| *seen == stamps);
            let since = unchanged.map_or_else(Instant::now, |(_, since)| since);
            if (stamps.were_still_at(clock) || began >= since + STILL) && stamps.are_current() {
                return (began, Some(sources));
            }
            if began >= deadline {
                return (began, None);
            }
            first_seen = Some((stamps, since));
            std::thread::sleep(BETWEEN_READINGS);
        }
    }

    fn put_in_force(&self, began: Instant, rules: Rules) -> Rules {
        let before = self.site.lock().replace((began, rules.clone())).and_then(|(_, rules)| rules.err());
        let is_new = |error: &Error| before.is_none_or(|before| before.cause() != error.cause());
        self.failures.fetch_add(rules.as_ref().is_err_and(is_new).into(), Ordering::Relaxed);
        self.notices().inspect(|notices| notices.dealt_with());
        rules
    }

    /// Whether a new call can do without reading the files.
    pub fn are_up_to_date(&self) -> bool {
        let quiet = |notices: &Option<Notices>| !notices.as_ref().is_some_and(Notices::any);
        self.notices.get().is_some_and(quiet) && self.are_recent()
    }

    fn are_recent(&self) -> bool {
        self.site.lock().as_ref().is_some_and(|(read, _)| read.elapsed() < OLDEST)
    }

    fn read_since(&self, time: Instant) -> Option<Rules> {
        self.site.lock().as_ref().filter(|(read, _)| *read >= time).map(|(_, rules)| rules.clone())
    }

    fn notices(&self) -> Option<&Notices> {
        self.notices.get()?.as_ref()
    }

    #[cfg(test)]
    pub fn impose(&self, rules: Arc<Rulebook>) {
        let never_stale = Instant::now() + Duration::from_secs(86_400);
        *self.site.lock() = Some((never_stale, Ok(rules)));
    }

    pub fn builtin(&self, actions: &'static [Action]) -> Rules {
        self.builtin.get_or_init(|| Rulebook::new(Sources::builtin(), actions, None).map(Arc::new)).clone()
    }
}

impl Reader {
    /// Files are compared by content, because sizes and times can stay the same through an edit.
    fn rules_of(&mut self, sources: Result<Sources>, project: &Project, actions: &'static [Action]) -> Rules {
        let unavailable = |error: Error| error.with_code(ErrorCode::Unavailable).in_settings();
        let known = self.known.take();
        let sources = sources.map_err(unavailable)?;
        let rules = match known {
            Some((known, rules)) if known == sources => rules,
            _ => Rulebook::new(sources.clone(), actions, Some(project)).map(Arc::new).map_err(unavailable),
        };
        self.known = Some((sources, rules.clone()));
        rules
    }
}
