//! Each way in which an action can be allowed.
//!
//! For each kind of caller, what is known of such a caller is put into the policies. Each permit
//! that can still match, with no forbid matching, is a way. What is left of the policies is its
//! conditions.

mod call;
mod callers;
mod known;
mod request;
mod term;
mod words;

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use self::call::{OpenCall, Prospect};
use self::callers::CallerKind;
use super::candidate::Judges;
use super::wording::list;
use crate::base::error::{Error, Result};
use crate::base::spelling::suggestion;
use crate::model::catalog::Action;
use crate::model::records::ActionName;
use crate::model::records::audit::PolicyName;

#[derive(Serialize, JsonSchema)]
pub struct WhoCan {
    action: ActionName,
    tenant: Option<String>,
    /// A call is allowed if it fits one of these.
    ways: Vec<Way>,
    /// The kinds of caller who can never call it.
    never: Vec<Refusal>,
    /// The other actions whose calls may decide this one on their way.
    also_decided_in: Vec<ActionName>,
    /// Whether a call is decided once for each of its paths, each of which must fit a way.
    for_each_path: bool,
    /// What else a call is decided once for each of: `destination`, `item`.
    for_each: Vec<&'static str>,
}

#[derive(Serialize, JsonSchema)]
struct Way {
    callers: Vec<CallerKind>,
    permit: PolicyName,
    /// All of them must hold.
    conditions: Vec<Condition>,
    /// Unless empty, this way is open only within a call of one of these actions.
    only_within: Vec<ActionName>,
}

#[derive(PartialEq, Serialize, JsonSchema)]
struct Condition {
    text: String,
    /// The same as a Cedar expression. Null if it is about another record than the call's own.
    cedar: Option<String>,
    #[serde(flatten)]
    source: Source,
}

#[derive(Serialize, JsonSchema)]
struct Refusal {
    callers: Vec<CallerKind>,
    /// Empty if no policy permits the action.
    causes: Vec<Source>,
}

#[derive(Clone, Default, PartialEq, Serialize, JsonSchema)]
struct Source {
    policies: Vec<PolicyName>,
    /// The further action that the policies decide, if not the call's own.
    further: Option<ActionName>,
}

impl WhoCan {
    /// With a tenant, the accounts are that tenant's.
    pub fn new(judges: &Judges<'_>, name: &str, tenant: Option<&str>) -> Result<Self> {
        let catalog = &judges.site.catalog;
        let action = catalog.find(name).ok_or_else(|| {
            let hint = suggestion(name, catalog.actions().map(|action| &*action.name));
            Error::invalid(format!("there is no action named `{name}`{hint}"))
        })?;
        let decides_it =
            |other: &&Action| other.name != action.name && catalog.further_entry(other, name).is_some();
        let parents: Vec<_> = catalog.actions().filter(decides_it).collect();
        let mut found = Self {
            action: action.name.clone(),
            tenant: tenant.map(str::to_owned),
            ways: Vec::new(),
            never: Vec::new(),
            also_decided_in: parents.iter().map(|parent| parent.name.clone()).collect(),
            for_each_path: action.takes_paths,
            for_each: action.parts().filter(|part| *part != "path").collect(),
        };
        for caller in CallerKind::all(catalog) {
            let direct = OpenCall::new(judges.of(name), action, caller, tenant, true)?;
            let indirect = OpenCall::new(judges.of(name), action, caller, tenant, false)?;
            // Only a policy that reads `context.direct` tells the two apart.
            let mut open_parents = Vec::new();
            for parent in parents.iter().filter(|_| !direct.asks_the_same_as(&indirect)) {
                let call = OpenCall::new(judges.of(&parent.name), parent, caller, tenant, true)?;
                if call
                    .with_further_actions()?
                    .prospects()
                    .any(|(_, way)| matches!(way, Prospect::Possible(_)))
                {
                    open_parents.push(parent.name.clone());
                }
            }
            if let Err(causes) = found.add_ways(caller, &direct.with_further_actions()?, &[]) {
                found.add_refusal(caller, causes);
            }
            if !open_parents.is_empty() {
                let _ = found.add_ways(caller, &indirect, &open_parents);
            }
        }
        found.ways.sort_by_key(|way| !way.only_within.is_empty());
        Ok(found)
    }

    /// Adds the call's ways. If it has none, says why.
    fn add_ways(
        &mut self,
        caller: CallerKind,
        call: &OpenCall<'_>,
        within: &[ActionName],
    ) -> Result<(), Vec<Source>> {
        let mut causes = call.certain_refusals();
        if !causes.is_empty() {
            return Err(causes);
        }
        let mut has_way = false;
        for (permit, prospect) in call.prospects() {
            let conditions = match prospect {
                Prospect::Possible(conditions) => conditions,
                Prospect::Impossible(sources) => {
                    causes.retain(|cause| !sources.contains(cause));
                    causes.extend(sources);
                    continue;
                }
            };
            has_way = true;
            let is_same = |way: &&mut Way| {
                way.permit == *permit && way.conditions == conditions && way.only_within == within
            };
            match self.ways.iter_mut().find(is_same) {
                Some(way) => way.callers.push(caller),
                None => self.ways.push(Way {
                    callers: vec![caller],
                    permit: permit.clone(),
                    conditions,
                    only_within: within.to_vec(),
                }),
            }
        }
        if has_way { Ok(()) } else { Err(causes) }
    }

    fn add_refusal(&mut self, caller: CallerKind, causes: Vec<Source>) {
        match self.never.iter_mut().find(|refusal| refusal.causes == causes) {
            Some(refusal) => refusal.callers.push(caller),
            None => self.never.push(Refusal { callers: vec![caller], causes }),
        }
    }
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
