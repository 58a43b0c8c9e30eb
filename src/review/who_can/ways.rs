//! The answer of `policy who-can`, and how it is printed.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use super::callers::{self, CallerKind};
use crate::model::records::ActionName;
use crate::model::records::audit::PolicyName;
use crate::review::wording::list;

#[derive(Serialize, JsonSchema)]
pub struct WhoCan {
    pub action: ActionName,
    pub tenant: Option<String>,
    /// A call is allowed if it fits one of these.
    pub ways: Vec<Way>,
    /// The kinds of caller who can never call it.
    pub never: Vec<Refusal>,
    /// The other actions whose calls may decide this one on their way.
    pub also_decided_in: Vec<ActionName>,
    /// Whether a call is decided once for each of its paths, each of which must fit a way.
    pub for_each_path: bool,
    /// What else a call is decided once for each of: `destination`, `item`.
    pub for_each: Vec<&'static str>,
}

#[derive(Serialize, JsonSchema)]
pub struct Way {
    pub callers: Vec<CallerKind>,
    pub permit: PolicyName,
    /// All of them must hold.
    pub conditions: Vec<Condition>,
    /// Unless empty, this way is open only within a call of one of these actions.
    pub only_within: Vec<ActionName>,
}

#[derive(PartialEq, Serialize, JsonSchema)]
pub struct Condition {
    pub text: String,
    /// The same as a Cedar expression. Null if it is about another record than the call's own.
    pub cedar: Option<String>,
    #[serde(flatten)]
    pub source: Source,
}

#[derive(Serialize, JsonSchema)]
pub struct Refusal {
    pub callers: Vec<CallerKind>,
    /// Empty if no policy permits the action.
    pub causes: Vec<Source>,
}

#[derive(Clone, Default, PartialEq, Serialize, JsonSchema)]
pub struct Source {
    pub policies: Vec<PolicyName>,
    /// The further action that the policies decide, if not the call's own.
    pub further: Option<ActionName>,
}

impl fmt::Display for WhoCan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place =
            self.tenant.as_ref().map(|tenant| format!("For the tenant {tenant:?}, ")).unwrap_or_default();
        match self.ways.len() {
            0 => writeln!(f, "{place}{} is never allowed.", self.action)?,
            1 => writeln!(f, "{place}{} can be allowed in one way.", self.action)?,
            ways => writeln!(f, "{place}{} can be allowed in {ways} ways.", self.action)?,
        }
        for (position, way) in self.ways.iter().enumerate() {
            writeln!(
                f,
                "\n{:<3} {}",
                format!("{}.", position + 1),
                callers::phrases(&way.callers).join("\n    ")
            )?;
            let always = if way.conditions.is_empty() && way.only_within.is_empty() {
                ", with no condition"
            } else {
                ""
            };
            writeln!(f, "      permitted by {}{always}", way.permit)?;
            if !way.only_within.is_empty() {
                writeln!(f, "      only as a part of {}", list(&way.only_within))?;
            }
            for (position, Condition { text, source, .. }) in way.conditions.iter().enumerate() {
                let source = if source.policies.is_empty() && source.further.is_none() {
                    String::new()
                } else {
                    format!("  [{source}]")
                };
                writeln!(f, "      {} {text}{source}", if position == 0 { "if" } else { "and" })?;
            }
        }
        if !self.never.is_empty() {
            let has_indirect_way = self.ways.iter().any(|way| !way.only_within.is_empty());
            writeln!(f, "\nNever{}:", if has_indirect_way { " as a call of its own" } else { "" })?;
        }
        for Refusal { callers, causes } in &self.never {
            let (named, unpermitted): (Vec<_>, Vec<_>) =
                causes.iter().partition(|cause| !cause.policies.is_empty());
            let named: Vec<_> = named.iter().map(ToString::to_string).collect();
            let why = match (causes.is_empty(), named.is_empty()) {
                (true, _) => "no policy permits it".to_owned(),
                (false, true) => list(unpermitted),
                (false, false) => format!("denied by {}", named.join("; ")),
            };
            writeln!(f, "    {}\n      {why}", callers::phrases(callers).join("\n    "))?;
        }
        for part in self.for_each_path.then_some(&"path").into_iter().chain(&self.for_each) {
            writeln!(
                f,
                "\nA call is decided once for each of its {part}s, and each must fit one of the ways."
            )?;
        }
        if !self.also_decided_in.is_empty() {
            writeln!(f, "\nCalls of these actions may decide it too: {}.", list(&self.also_decided_in))?;
        }
        Ok(())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.further {
            Some(action) if self.policies.is_empty() => write!(f, "no policy permits {action}"),
            Some(action) => write!(f, "{}, on {action}", list(&self.policies)),
            None => f.write_str(&list(&self.policies)),
        }
    }
}
