//! A temporary project, and ways to call the binary on it.

mod client;
pub mod machine;
mod postgres;
mod site;
mod store;
mod workflow;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::Value;

pub use client::{Client, Wire, full_name};
pub use postgres::{PASSWORD, Postgres, Schema, free_port};
pub use site::{Outcome, Site};
pub use workflow::{is_alive, kill};

/// The identity flags of a caller.
pub type Who<'a> = &'a [&'a str];

pub const OPERATOR: Who = &[];
pub const ALICE: Who = &["--actor-json", r#"{"user_id":"alice","tenant_id":"acme"}"#];
pub const BOB: Who = &["--actor-json", r#"{"user_id":"bob","tenant_id":"acme"}"#];
pub const CAROL: Who = &["--actor-json", r#"{"user_id":"carol","tenant_id":"acme"}"#];
pub const ALICE_ELSEWHERE: Who = &["--actor-json", r#"{"user_id":"alice","tenant_id":"globex"}"#];
pub const ADMIN: Who = &["--actor-json", r#"{"user_id":"root","tenant_id":"acme","claims":["admin"]}"#];

pub const PERMIT_ALL: &str = "permit(principal, action, resource);";

/// A caller with more flags: `&with(ALICE, &["--hop", "writer"])`.
pub fn with<'a>(who: Who<'a>, more: &[&'a str]) -> Vec<&'a str> {
    [who, more].concat()
}

/// The binary under test. `ANIMUS_BIN` names another, such as a release build.
pub fn binary() -> PathBuf {
    std::env::var_os("ANIMUS_BIN").map_or(env!("CARGO_BIN_EXE_animus").into(), PathBuf::from)
}

/// One of the package's example programs, which `cargo test` builds beside the binary.
pub fn example(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_BIN_EXE_animus")).with_file_name("examples").join(name);
    assert!(path.exists(), "run `cargo build --examples` first");
    path
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Every built-in action. A unit test keeps this file equal to the registry.
pub fn catalog() -> Vec<Value> {
    serde_json::from_str(include_str!("../../../schema/tools.json")).unwrap()
}

/// One field of each record in a list, as text.
pub fn each(list: &Value, field: &str) -> Vec<String> {
    let text =
        |record: &Value| record[field].as_str().map_or_else(|| record[field].to_string(), str::to_owned);
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}")).iter().map(text).collect()
}

/// Polls until `check` has an answer. The deadline only keeps a broken test from hanging.
#[track_caller]
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(answer) = check() {
            return answer;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(30));
    }
}

/// Does the work so many times at once.
pub fn race<T: Send>(racers: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let start = std::sync::Barrier::new(racers);
    std::thread::scope(|scope| {
        let run = |number| {
            let (start, work) = (&start, &work);
            scope.spawn(move || {
                start.wait();
                work(number)
            })
        };
        Vec::from_iter((0..racers).map(run)).into_iter().map(|racer| racer.join().unwrap()).collect()
    })
}
