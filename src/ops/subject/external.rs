//! Subjects that a backend keeps. Nothing that it returns is trusted: each record is decided on
//! by the owner that it states, before anyone sees it.

use serde::Deserialize;
use serde_json::{Value, json};

use super::backend::{BackendProcess, broken};
use crate::base::error::{Error, Result};
use crate::base::json;
use crate::gate::{ReadOnlyCall, ReadOnlyGate, RunningCall, WritingCall};
use crate::model::config::SubjectBackend;
use crate::model::records::subject::{Kind, Subject, SubjectId};
use crate::store::SubjectFilter;

const MOST_PAGES: usize = 1000;

pub struct External {
    kind: Kind,
    backend: SubjectBackend,
}

#[derive(Deserialize)]
struct Page {
    subjects: Vec<Subject>,
    next_cursor: Option<String>,
}

impl External {
    pub fn of(cx: &ReadOnlyCall, kind: &Kind) -> Option<Self> {
        cx.rules()
            .config
            .subject_backends
            .get(kind)
            .map(|backend| Self { kind: kind.clone(), backend: backend.clone() })
    }

    pub fn find(&self, cx: &mut RunningCall, id: &SubjectId) -> Result<Option<Subject>> {
        let (verb, params) = self.request(cx, "get", json!({"id": id}))?;
        cx.wait_outside(|gate| {
            let found: Option<Subject> = self.start(gate)?.call(&verb, params)?;
            let found = found.filter(|subject| subject.id == *id && subject.kind == self.kind);
            found.iter().try_for_each(|subject| gate.note_backends_subject(subject)).map(|()| found)
        })
    }

    /// Every visible subject that matches, oldest first. Only the whole list gives a true total.
    pub fn list(&self, cx: &mut RunningCall, filter: SubjectFilter<'_>) -> Result<Vec<Subject>> {
        let (verb, mut params) =
            self.request(cx, "list", json!({"status": filter.status, "query": filter.query}))?;
        let mut session = cx.wait_outside(|gate| self.start(gate))?;
        let mut subjects = cx.commit_then_read_outside(|_| {
            let mut subjects = Vec::new();
            for _ in 0..MOST_PAGES {
                let page: Page = session
                    .call(&verb, params.clone())?
                    .ok_or_else(|| broken(&self.kind, "gave no list", "the result is null"))?;
                subjects.extend(page.subjects);
                let Some(cursor) = page.next_cursor else { return Ok(subjects) };
                params["cursor"] = cursor.into();
            }
            Err(broken(&self.kind, "gave a list without end", format!("over {MOST_PAGES} pages")))
        })?;
        subjects.retain(|subject| {
            subject.kind == self.kind && filter.status.is_none_or(|status| subject.status == status)
        });
        subjects.sort_by_key(|subject| subject.created_at);
        cx.visible(subjects)
    }

    /// `before` is the state that was decided on. The backend must refuse if it has changed since.
    pub fn write(
        &self,
        cx: &mut WritingCall,
        verb: &str,
        before: Option<&Subject>,
        after: Option<&Subject>,
    ) -> Result<Subject> {
        let mut params = before
            .map_or(json!({}), |before| json!({"id": before.id, "expected_updated_at": before.updated_at}));
        if let Some(Subject { title, description, status, priority, labels, custom, .. }) = after {
            params["fields"] = json!({"title": title, "description": description, "status": status, "priority": priority, "labels": labels, "custom": custom});
        }
        let (verb, params) = self.request(cx, verb, params)?;
        let owner = cx.caller().account().cloned();
        let written = cx.connect_then_send(
            |gate| self.start(gate),
            |gate, mut session| {
                let written: Option<Subject> = session.call(&verb, params)?;
                let own = written.as_ref().filter(|written| written.owner == owner);
                // The backend has acted, so the caller gets its answer whatever the store does.
                if let Some(Err(error)) = own.map(|written| gate.note_backends_subject(written)) {
                    tracing::warn!("a backend's subject was not noted: {error}");
                }
                Ok(written)
            },
        )?;
        written.ok_or_else(|| {
            before.map_or_else(
                || broken(&self.kind, "created nothing", "the result is null"),
                |gone| Error::not_found("subject", &gone.id),
            )
        })
    }

    fn start(&self, gate: &ReadOnlyGate) -> Result<BackendProcess<'_>> {
        BackendProcess::start(gate.project(), &self.kind, &self.backend)
    }

    /// An actor's call is v2, and carries the actor and the request's ids.
    fn request(&self, cx: &ReadOnlyCall, verb: &str, mut params: Value) -> Result<(String, Value)> {
        params["kind"] = json::value(&self.kind)?;
        let Some(actor) = cx.caller().actor() else { return Ok((verb.to_owned(), params)) };
        params["context"] = json::value(&cx.request_ids())?;
        params["context"]["actor"] = json::value(actor)?;
        if let Some(key) = cx.request_ids().idempotency_key.as_ref().filter(|_| cx.batch_item() > 0) {
            params["context"]["idempotency_key"] = format!("{key}#{}", cx.batch_item()).into();
        }
        Ok((format!("v2/{verb}"), params))
    }
}
