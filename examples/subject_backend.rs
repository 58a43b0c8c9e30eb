//! A small subject backend: one JSON file, and the v2 protocol. See docs/work-items/backends.md.
//!
//! Usage: `subject-backend FILE`

use std::error::Error;
use std::fs::File;
use std::io::{BufRead, Write};
use std::path::Path;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

const VERBS: [&str; 6] = ["list", "get", "create", "update", "status", "delete"];

#[derive(Deserialize)]
struct Request {
    id: u64,
    method: String,
    params: Params,
}

#[derive(Deserialize)]
struct Params {
    kind: String,
    context: Option<Context>,
    id: Option<String>,
    query: Option<String>,
    expected_updated_at: Option<Timestamp>,
    #[serde(default)]
    fields: Map<String, Value>,
}

#[derive(Deserialize)]
struct Context {
    actor: Owner,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Owner {
    user_id: String,
    tenant_id: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Subject {
    id: String,
    kind: String,
    owner: Owner,
    created_at: Timestamp,
    updated_at: Timestamp,
    /// Title, description, status, priority, labels and custom, as the gateway gave them.
    #[serde(flatten)]
    fields: Map<String, Value>,
}

/// A JSON-RPC error's code and message.
type Fault = (i32, &'static str);

fn main() -> Result<(), Box<dyn Error>> {
    let file = std::env::args().nth(1).ok_or("usage: subject-backend FILE")?;
    for line in std::io::stdin().lock().lines() {
        let Request { id, method, params } = serde_json::from_str(&line?)?;
        let response = match with_subjects(Path::new(&file), |subjects| answer(&method, params, subjects))? {
            Ok(result) => json!({"jsonrpc": "2.0", "id": id, "result": result}),
            Err((code, message)) => {
                json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
            }
        };
        writeln!(std::io::stdout(), "{response}")?;
    }
    Ok(())
}

/// The gateway starts a backend for each exchange, many at once, and may end it at any moment:
/// so this locks, and has replaced the file before it answers.
fn with_subjects<T>(file: &Path, work: impl FnOnce(&mut Vec<Subject>) -> T) -> Result<T, Box<dyn Error>> {
    let lock = File::create(file.with_extension("lock"))?;
    lock.lock()?;
    let mut subjects =
        if file.exists() { serde_json::from_slice(&std::fs::read(file)?)? } else { Vec::new() };
    let result = work(&mut subjects);
    std::fs::write(file.with_extension("new"), serde_json::to_vec_pretty(&subjects)?)?;
    std::fs::rename(file.with_extension("new"), file)?;
    Ok(result)
}

fn answer(method: &str, params: Params, subjects: &mut Vec<Subject>) -> Result<Value, Fault> {
    if method == "initialize" {
        return Ok(json!({"capabilities": {"methods": VERBS.map(|verb| format!("subject/v2/{verb}"))}}));
    }
    let Params { kind, context, id, query, expected_updated_at, fields } = params;
    let (owner, now) = (context.ok_or((-32602, "a v2 call has a context"))?.actor, Timestamp::now());
    let is_own = |subject: &Subject| subject.owner == owner && subject.kind == kind;
    let found = subjects.iter().position(|subject| is_own(subject) && Some(&subject.id) == id.as_ref());

    match (method.strip_prefix("subject/v2/").filter(|verb| VERBS.contains(verb)), found) {
        (None, _) => Err((-32601, "no such method")),
        (Some("list"), _) => {
            let query = query.unwrap_or_default().to_lowercase();
            let matches = |subject: &&Subject| {
                subject
                    .fields
                    .get("title")
                    .and_then(Value::as_str)
                    .is_some_and(|title| title.to_lowercase().contains(&query))
            };
            Ok(
                json!({"subjects": subjects.iter().filter(|subject| is_own(subject)).filter(matches).collect::<Vec<_>>()}),
            )
        }
        (Some("create"), _) => {
            let subject = Subject {
                id: format!("{kind}:{}", uuid::Uuid::now_v7().simple()),
                kind,
                owner,
                created_at: now,
                updated_at: now,
                fields,
            };
            subjects.push(subject.clone());
            Ok(json!(subject))
        }
        (_, None) => Err((-32004, "no such subject")),
        (Some("get"), Some(index)) => Ok(json!(subjects[index])),
        (_, Some(index)) if Some(subjects[index].updated_at) != expected_updated_at => {
            Err((-32009, "the subject has changed"))
        }
        (Some("delete"), Some(index)) => Ok(json!(subjects.remove(index))),
        (_, Some(index)) => {
            (subjects[index].fields, subjects[index].updated_at) = (fields, now);
            Ok(json!(subjects[index]))
        }
    }
}
