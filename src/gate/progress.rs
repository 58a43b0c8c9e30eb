//! A call's progress reports, on their way to its client.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::base::json::Object;

/// With this many unread, a new report replaces the last one.
const MOST_UNREAD: usize = 16;

/// Each report is the parameters of an MCP progress notification.
#[derive(Clone, Default)]
pub struct Progress {
    unread: Arc<Unread>,
    withholds_text: bool,
}

#[derive(Default)]
struct Unread {
    reports: Mutex<VecDeque<Object>>,
    arrived: Notify,
}

impl Progress {
    pub fn numbers_only(&self) -> Self {
        Self { withholds_text: true, ..self.clone() }
    }

    /// It never waits, so a client that does not read holds up nobody.
    pub fn report(&self, mut report: Object) {
        report.retain(|name, value| {
            !self.withholds_text || (["progress", "total"].contains(&&**name) && value.is_number())
        });
        let mut reports = self.unread.reports.lock();
        reports.truncate(MOST_UNREAD - 1);
        reports.push_back(report);
        self.unread.arrived.notify_one();
    }

    pub fn try_next(&self) -> Option<Object> {
        self.unread.reports.lock().pop_front()
    }

    pub async fn next(&self) -> Object {
        loop {
            match self.try_next() {
                Some(report) => return report,
                None => self.unread.arrived.notified().await,
            }
        }
    }
}

#[test]
fn unread_reports_are_coalesced_and_the_latest_is_kept() {
    let progress = Progress::default();
    (0..1000).for_each(|step| progress.report(Object::from_iter([("progress".to_owned(), step.into())])));
    let read: Vec<_> = std::iter::from_fn(|| progress.try_next()?["progress"].as_u64()).collect();
    assert_eq!(read, (0..15).chain([999]).collect::<Vec<_>>());
}
