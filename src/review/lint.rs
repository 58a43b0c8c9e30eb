//! Validation as an author reads it: each error and warning under its source line.

use std::fmt;

use miette::{
    GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report, Severity,
};
use schemars::JsonSchema;
use serde::Serialize;

use super::warnings::{absent_entities, overridden, site, slips};
use super::wording::count;
use crate::catalog::Catalog;
use crate::error::{Error, Result};
use crate::policy::index::PolicyIndex;
use crate::policy::source::PolicyFile;
use crate::policy::validate::{self, Checked, Problem};

#[derive(Serialize, JsonSchema)]
pub struct Validation {
    /// The number of site policies.
    pub policies: usize,
    pub errors: Vec<Remark>,
    pub warnings: Vec<Remark>,
    /// What could not be checked.
    notes: Vec<String>,
    #[serde(skip)]
    pub strict: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Remark {
    file: String,
    line: usize,
    message: String,
    help: Option<String>,
    /// The message with its source line underlined.
    rendered: String,
}

pub fn validate(files: Vec<PolicyFile>, catalog: &Catalog) -> Result<Validation> {
    let Checked { policy_index, errors, mut warnings } = validate::check(files, catalog)?;
    let mut notes = Vec::new();
    if errors.is_empty() {
        let schema = validate::schema(catalog)?;
        warnings.extend(absent_entities(&policy_index, &schema)?);
        warnings.extend(slips(&policy_index, catalog)?);
        warnings.extend(overridden(&policy_index, catalog, &schema, &mut notes)?);
    } else {
        // They are mostly echoes of the errors.
        warnings.clear();
    }
    warnings.sort_by(|one, other| (&one.file, one.span.start).cmp(&(&other.file, other.span.start)));
    let remarks = |problems: Vec<Problem>, severity| {
        problems.into_iter().map(|problem| remark(problem, severity, &policy_index)).collect::<Result<_>>()
    };
    Ok(Validation {
        policies: site(&policy_index).count(),
        errors: remarks(errors, Severity::Error)?,
        warnings: remarks(warnings, Severity::Warning)?,
        notes,
        strict: false,
    })
}

fn remark(problem: Problem, severity: Severity, policy_index: &PolicyIndex) -> Result<Remark> {
    let Problem { file, line, span, message, help } = problem;
    let text =
        policy_index.files.iter().find(|source| source.name == file).map(|source| source.text.to_string());
    let diagnostic = MietteDiagnostic { help: help.clone(), ..MietteDiagnostic::new(&message) };
    let report = Report::new(diagnostic.with_severity(severity).with_label(LabeledSpan::underline(span)))
        .with_source_code(NamedSource::new(&file, text.unwrap_or_default()));
    let mut rendered = String::new();
    GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor())
        .with_wrap_lines(false)
        .render_report(&mut rendered, report.as_ref())
        .map_err(Error::internal)?;
    Ok(Remark { file, line, message, help, rendered })
}

impl fmt::Display for Validation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.errors.iter().chain(&self.warnings).try_for_each(|remark| writeln!(f, "{}", remark.rendered))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))?;
        let (errors, warnings) = (count(self.errors.len(), "error"), count(self.warnings.len(), "warning"));
        writeln!(f, "{}: {errors}, {warnings}.", count(self.policies, "site policy"))
    }
}
