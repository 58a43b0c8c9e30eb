//! Validating and listing policies, and printing their schema.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Nothing, Operation, RunningCall, Whole};
use crate::model::catalog::Declaration;
use crate::model::config::Project;
use crate::policy::Sources;
use crate::review::candidate::Folder;
use crate::review::lint::{self, Validation};
use crate::review::listing::{self, Listed};

pub struct Validate;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ValidateInput {
    /// A folder of policies to use in place of the site's.
    policies: Option<PathBuf>,
    /// Fail on warnings too.
    #[serde(default)]
    strict: bool,
}

impl Operation for Validate {
    const DECLARATION: Declaration =
        Declaration::new("animus.policy.validate", "Check the site's policies against the schema.")
            .operator_only()
            .builtin_policies_only();
    type Context = RunningCall;
    type Input = ValidateInput;
    type Output = Validation;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Validation> {
        let input = call.into_input();
        cx.commit_then_read_outside(|gate| {
            let folder = Folder::policies(input.policies.as_deref(), gate)?;
            let mut validation = lint::validate(gate, &folder, &folder)?;
            validation.strict = input.strict;
            Ok(validation)
        })
    }

    fn text(validation: &Validation) -> Option<String> {
        Some(validation.to_string())
    }

    fn reported_failure(validation: &Validation) -> Option<Error> {
        if !validation.errors.is_empty() {
            return Some(Error::invalid("the policies are not valid"));
        }
        (validation.strict && !validation.warnings.is_empty())
            .then(|| Error::conflict("the policies have warnings"))
    }
}

pub struct List;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListInput {
    /// A folder of policies to use in place of the site's.
    policies: Option<PathBuf>,
}

#[derive(Serialize, JsonSchema)]
pub struct Policies {
    policies: Vec<Listed>,
}

impl Operation for List {
    const DECLARATION: Declaration =
        Declaration::new("animus.policy.list", "List every policy with its source and reason.")
            .operator_only()
            .builtin_policies_only();
    type Context = RunningCall;
    type Input = ListInput;
    type Output = Policies;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Policies> {
        let input = call.into_input();
        let rules = cx.commit_then_read_outside(|gate| {
            Folder::policies(input.policies.as_deref(), gate)?.rules(gate)
        })?;
        Ok(Policies { policies: listing::policies(&rules.policy_index)? })
    }

    fn text(Policies { policies }: &Policies) -> Option<String> {
        let entry = |Listed { id, effect, source, reason, .. }: &Listed| {
            let reason = reason.as_ref().map(|reason| format!("        {reason}\n")).unwrap_or_default();
            format!("{effect}  {id}  ({source})\n{reason}")
        };
        Some(policies.iter().map(entry).collect())
    }
}

pub struct Schema;

#[derive(Serialize, JsonSchema)]
pub struct SchemaText {
    cedar_schema: String,
}

impl Operation for Schema {
    const DECLARATION: Declaration =
        Declaration::new("animus.policy.schema", "Print the Cedar schema, with the pinned upstream tools.")
            .operator_only()
            .builtin_policies_only();
    type Context = RunningCall;
    type Input = Nothing;
    type Output = SchemaText;
    type Target = Whole;

    fn run(cx: &mut RunningCall, _: Authorized<Self>) -> Result<SchemaText> {
        cx.commit_then_read_outside(|gate| {
            let (config, lock) =
                (gate.project().read(Project::GATE_CONFIG)?, gate.project().read(Project::UPSTREAM_LOCK)?);
            let (_, catalog) =
                Sources { config, lock, ..Sources::builtin() }.catalog(gate.builtin_actions())?;
            Ok(SchemaText { cedar_schema: catalog.cedar_schema() })
        })
    }

    fn text(schema: &SchemaText) -> Option<String> {
        Some(schema.cedar_schema.clone())
    }
}
