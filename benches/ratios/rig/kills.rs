//! Kills a loaded server again and again, and then compares three accounts of what happened: the
//! clients', the upstream's and the store's. A call has one name in all three.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::client::{Connection, Work};
use super::echo::Echo;
use super::project::{Project, User};
use super::{Result, on_this_thread};

const CLIENTS: usize = 8;
/// Every client's very first call creates the subject that it later gets.
const MIX: [Work; 4] = [Work::CreateSubject, Work::ProxiedWrite, Work::GetSubject, Work::ProxiedRead];
/// A kill comes within this time of the moment when every client has had an answer.
const LATEST_KILL: Duration = Duration::from_millis(25);
const SEED: &str = "kills";

pub struct Report {
    pub acknowledged: usize,
    /// Calls that the upstream ran, and whose answer a kill cut off.
    pub cut_off: usize,
    /// Each broken promise, as a sentence.
    pub faults: Vec<String>,
}

/// The three accounts, by the calls' names.
#[derive(Default)]
struct Accounts {
    acknowledged: BTreeMap<String, Work>,
    upstream_runs: Vec<String>,
    subjects: Vec<String>,
    records: BTreeMap<String, Vec<Record>>,
}

#[derive(Debug, serde::Deserialize)]
struct Record {
    seq: i64,
    action: String,
    decision: String,
    outcome: String,
    request_id: Option<String>,
}

pub fn run(binary: &Path, kills: usize) -> Result<Report> {
    let runs = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&runs);
    let upstream = Echo::start(move |message| {
        noted.lock().push(message.to_owned());
        std::future::ready(())
    })?;
    let project = Project::new(binary, &upstream)?;
    let users = project.users(CLIENTS, &["acme", "globex"])?;
    let acknowledged = RefCell::default();
    for life in 0..kills {
        let lived = load_and_kill(&project, &users, life, &acknowledged);
        on_this_thread(async { tokio::time::timeout(Duration::from_secs(120), lived).await? })?;
    }
    let accounts = Accounts {
        acknowledged: acknowledged.into_inner(),
        subjects: subjects(&project, &users)?,
        records: records(&project)?,
        upstream_runs: std::mem::take(&mut runs.lock()),
    };
    let unanswered = accounts.upstream_runs.iter().filter(|name| !accounts.acknowledged.contains_key(*name));
    Ok(Report {
        acknowledged: accounts.acknowledged.len(),
        cut_off: unanswered.count(),
        faults: accounts.faults().into_iter().chain(damage(&project)?).collect(),
    })
}

/// Any failure but a connection that the kill broke ends the whole run.
async fn load_and_kill(
    project: &Project,
    users: &[User],
    life: usize,
    acknowledged: &RefCell<BTreeMap<String, Work>>,
) -> Result<()> {
    let mut server = project.serve()?;
    let address = server.address;
    let under_way = Semaphore::new(0);
    let killed = Cell::new(false);
    let load = async |(client, user): (usize, &User)| -> Result<()> {
        let mut connection = Connection::open(address, &user.token).await?;
        for (call, work) in MIX.into_iter().cycle().skip(life * client % MIX.len()).enumerate() {
            let name = format!("call-{life}-{client}-{call}");
            match connection.perform(work, &name, Some(json!({"animus/request_id": name}))).await {
                Ok(()) => acknowledged.borrow_mut().insert(name, work),
                Err(error) if killed.get() && error.is::<std::io::Error>() => break,
                Err(error) => return Err(error),
            };
            under_way.add_permits((call == 0).into());
        }
        Ok(())
    };
    let kill = async {
        under_way.acquire_many(users.len().try_into()?).await?.forget();
        let random = blake3::hash(format!("{SEED} {life}").as_bytes()).as_bytes()[0];
        tokio::time::sleep(LATEST_KILL * random.into() / u8::MAX.into()).await;
        killed.set(true);
        Ok(server.process.kill()?)
    };
    tokio::try_join!(try_join_all(users.iter().enumerate().map(&load)), kill).map(drop)
}

impl Accounts {
    fn faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        let mut ran = BTreeSet::new();
        let mut stored = BTreeSet::new();
        let mut require = |holds: bool, name: &str, fault: &str| {
            if !holds {
                faults.push(format!("{name} {fault}; its records are {:?}", self.records.get(name)));
            }
        };
        for name in &self.upstream_runs {
            require(ran.insert(name), name, "ran twice upstream");
            require(self.allowed(name).is_some(), name, "ran upstream without a record of its allow");
        }
        for name in &self.subjects {
            require(stored.insert(name), name, "is stored twice");
            require(self.succeeded(name), name, "is stored without a record of its success");
        }
        for (name, work) in &self.acknowledged {
            let is_recorded =
                self.succeeded(name) && self.allowed(name).is_some_and(|record| record.action == work.tool());
            require(is_recorded, name, "was acknowledged, and has no record of its success");
        }
        // With the check above, this finds each acknowledged write that is lost.
        for (name, records) in &self.records {
            require(records.len() == 1, name, "has several records");
            let took_effect = match MIX.into_iter().find(|work| work.tool() == records[0].action) {
                Some(Work::CreateSubject) => stored.contains(name),
                Some(Work::ProxiedRead | Work::ProxiedWrite) => ran.contains(name),
                Some(Work::GetSubject) | None => continue,
            };
            require(
                took_effect || !self.succeeded(name),
                name,
                "is recorded as done, and its effect is missing",
            );
        }
        faults
    }

    fn allowed(&self, name: &str) -> Option<&Record> {
        self.records.get(name)?.iter().find(|record| record.decision == "allow")
    }

    fn succeeded(&self, name: &str) -> bool {
        self.allowed(name).is_some_and(|record| record.outcome == "ok")
    }
}

/// The titles of all stored subjects.
fn subjects(project: &Project, users: &[User]) -> Result<Vec<String>> {
    let mut titles = Vec::new();
    for user in users {
        let mut cursor = json!("");
        while !cursor.is_null() {
            let mut listed =
                project.call(Some(user), "animus.subject.list", json!({"limit": 0, "cursor": cursor}))?;
            let page = listed["result"]["subjects"].as_array().ok_or("a list has no subjects")?;
            titles.extend(page.iter().filter_map(|subject| subject["title"].as_str()).map(str::to_owned));
            cursor = listed["result"]["next_cursor"].take();
        }
    }
    Ok(titles)
}

fn records(project: &Project) -> Result<BTreeMap<String, Vec<Record>>> {
    const PAGE: usize = 5000;
    let mut named = BTreeMap::<_, Vec<_>>::new();
    let mut after = 0;
    loop {
        let mut listed: Value =
            project.call(None, "animus.audit.list", json!({"after": after, "limit": PAGE}))?;
        let page: Vec<Record> = serde_json::from_value(listed["records"].take())?;
        // Each list adds a record of its own, so no page is empty.
        if page.iter().all(|record| record.action == "animus.audit.list") {
            return Ok(named);
        }
        for mut record in page {
            after = record.seq;
            if let Some(name) = record.request_id.take() {
                named.entry(name).or_default().push(record);
            }
        }
    }
}

#[expect(clippy::disallowed_types, reason = "only SQLite can check its own file")]
fn damage(project: &Project) -> Result<Option<String>> {
    let store = rusqlite::Connection::open(project.path(".animus/state/animus.db"))?;
    let verdict: String = store.query_row("PRAGMA integrity_check", [], |row| row.get(0))?;
    Ok((verdict != "ok").then(|| format!("the store's file is damaged: {verdict}")))
}
