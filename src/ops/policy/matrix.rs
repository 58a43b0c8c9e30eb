//! The access matrix.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::default_owner;
use crate::base::error::Result;
use crate::gate::{Authorized, Operation, RunningCall, Whole};
use crate::model::catalog::Declaration;
use crate::review::candidate::{Folder, Judges};
use crate::review::matrix::{Matrix, MatrixFormat};

pub struct ShowMatrix;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MatrixInput {
    /// A folder of policies to use in place of the site's.
    policies: Option<PathBuf>,
    /// The owner of the records: `TENANT/USER`, or an actor's JSON.
    #[serde(rename = "as", default = "default_owner")]
    owner: String,
    /// How to print it.
    #[serde(default)]
    format: MatrixFormat,
}

#[derive(Serialize, JsonSchema)]
pub struct Shown {
    #[serde(flatten)]
    matrix: Matrix,
    #[serde(skip)]
    text: String,
}

impl Operation for ShowMatrix {
    const DECLARATION: Declaration =
        Declaration::new("animus.policy.matrix", "Show every action against each kind of caller.")
            .operator_only()
            .builtin_policies_only();
    type Context = RunningCall;
    type Input = MatrixInput;
    type Output = Shown;
    type Target = Whole;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Shown> {
        let input = call.into_input();
        cx.commit_then_read_outside(|gate| {
            let rules = Folder::policies(input.policies.as_deref(), gate)?.rules(gate)?;
            let matrix = Matrix::new(&Judges::new(gate, &rules)?, &super::actor(&input.owner)?)?;
            Ok(Shown { text: matrix.render(input.format)?, matrix })
        })
    }

    fn text(shown: &Shown) -> Option<String> {
        Some(shown.text.clone())
    }
}
