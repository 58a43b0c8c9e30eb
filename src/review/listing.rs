//! Each policy with where it is written and why.

use cedar_policy::Effect;
use schemars::JsonSchema;
use serde::Serialize;

use crate::base::error::Result;
use crate::base::newtypes::closed_set;
use crate::model::records::audit::PolicyName;
use crate::policy::index::PolicyIndex;

closed_set! {
    pub PolicyEffect { Permit = "permit", Forbid = "forbid" }
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Listed {
    pub id: PolicyName,
    pub effect: PolicyEffect,
    pub builtin: bool,
    /// Its file and line.
    pub source: String,
    pub reason: Option<String>,
    pub text: String,
}

pub fn policies(policy_index: &PolicyIndex) -> Result<Vec<Listed>> {
    let mut listed = Vec::new();
    for entry in &policy_index.entries {
        let (file, policy) = (&policy_index.files[entry.file], policy_index.policy(entry)?);
        listed.push(Listed {
            id: AsRef::<str>::as_ref(policy.id()).parse()?,
            effect: match policy.effect() {
                Effect::Permit => PolicyEffect::Permit,
                Effect::Forbid => PolicyEffect::Forbid,
            },
            builtin: file.builtin,
            source: format!("{}:{}", file.name, file.line_at(entry.span.start)),
            reason: policy.annotation("reason").map(str::to_owned),
            text: file.text.get(entry.span.clone()).unwrap_or_default().to_owned(),
        });
    }
    Ok(listed)
}
