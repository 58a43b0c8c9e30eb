//! The page on which an admin keeps the tenant's own rules.

use super::page::{Failure, Frame, render};
use super::visit::Visit;
use crate::model::catalog::quote;
use crate::ops::OwnRules;
use askama::Template;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use serde_json::{Value, json};

#[derive(Template)]
#[template(path = "rules.html")]
struct Rules {
    frame: Frame,
    own: OwnRules,
}

pub async fn list(visit: Visit) -> Result<Response, Failure> {
    render(&Rules { own: visit.call("animus.rule.list", json!({})).await?, frame: visit.frame(6) })
}

pub async fn change(visit: Visit, body: Bytes) -> Result<Response, Failure> {
    let form = visit.form(&body)?;
    let (tool, arguments) = match (form.get("remove"), form.get("tool")) {
        (Some(name), _) => ("animus.rule.remove", json!({"name": name})),
        (None, Some(tool)) => {
            let (reason, unless) = match form.get("effect") {
                Some("approval") => {
                    ("Your admin asks for an approval of each call.", "\nunless { context has approval }")
                }
                _ => ("Your admin has switched this tool off.", ""),
            };
            let policy = format!(
                "@reason(\"{reason}\")\nforbid (principal, action == Action::{}, resource){unless};",
                quote(tool)
            );
            ("animus.rule.set", json!({"name": tool, "policy": policy}))
        }
        (None, None) => (
            "animus.rule.set",
            json!({"name": form.get("name").map(str::trim), "policy": form.get("policy")}),
        ),
    };
    match visit.call::<Value>(tool, arguments).await {
        Ok(_) | Err(Failure::Shown(StatusCode::NOT_FOUND, _)) => {
            Ok(Redirect::to("/console/rules").into_response())
        }
        Err(failure) => list(visit.with_mistake(form, failure)?).await,
    }
}
