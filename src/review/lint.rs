//! Validation as an author reads it: each error and warning under its source line.

use std::fmt;

use miette::{
    GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, NamedSource, Report, Severity,
};
use schemars::JsonSchema;
use serde::Serialize;

use super::candidate::Folder;
use super::wording::count;
use super::{invariants, warnings};
use crate::base::error::{Error, Result};
use crate::gate::ReadOnlyGate;
use crate::model::config::Project;
use crate::model::config::workflows::WorkflowConfig;
use crate::policy::Problem;
use crate::policy::overlooked::{self, Overlooked};
use crate::policy::source::PolicyFile;
use crate::policy::validate::{self, Checked};
use crate::policy::{Rulebook, Sources};

#[derive(Default, Serialize, JsonSchema)]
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

/// Checks a folder of policies, with the project's settings. `original` is where the author keeps
/// them: the same folder, unless `policies` is a copy.
pub fn validate(gate: &ReadOnlyGate, policies: &Folder, original: &Folder) -> Result<Validation> {
    let mut validation = of_files(gate, original)?;
    let sources = match policies.sources(gate) {
        // A broken link or a misplaced folder stops the reading, and has been reported.
        Err(_) if !validation.errors.is_empty() => return Ok(validation),
        sources => sources?,
    };
    let (config, catalog) = sources.catalog(gate.builtin_actions())?;
    for warning in [
        catalog.undeclared_addresses(),
        catalog.undeclared_results(),
        super::warnings::settings::misleading(&config, gate.project()),
    ]
    .concat()
    {
        validation.warnings.push(Remark::of_setting(&warning, Severity::Warning, &sources)?);
    }
    for error in catalog.misnamed_settings().into_iter().chain(validate::settings(&catalog)?) {
        validation.errors.push(Remark::of_setting(error.message(), Severity::Error, &sources)?);
    }
    for (name, program) in config.upstreams.iter().filter_map(|(name, each)| Some((name, each.program()?))) {
        for variable in program.unexpanded_variables() {
            let message = format!(
                "upstream `{name}`: `args` holds `${{{variable}}}`, which is sent as those letters; pass it in \
                 `env`, or set `expand_args: true`"
            );
            validation.warnings.push(Remark::of_setting(&message, Severity::Warning, &sources)?);
        }
    }
    validation.notes.extend(config.unconfined_upstreams().map(|name| {
        format!("The upstream `{name}` has `sandbox: off`, so it can read the store and change the policies.")
    }));
    validation.notes.extend(WorkflowConfig::all(gate.project()).flat_map(|it| it.unconfined()).map(|name| {
        format!("The {name} has `sandbox: off`, so it can read the store and change the policies.")
    }));
    let Checked { policy_index, errors, mut warnings, impossible } =
        validate::check(sources.with_guardrails_of(&catalog).policies, &catalog)?;
    validation.policies = warnings::site(&policy_index).count();
    let rules = Rulebook::for_inspection(config, catalog, policy_index);
    // Beside errors, warnings are mostly their echoes.
    if errors.is_empty() {
        let unmatchable = warnings::unmatchable(&rules.policy_index, &rules)?;
        warnings.extend(with_unexplained(unmatchable, impossible));
        warnings.extend(warnings::all(&rules, &mut validation.notes)?);
        validation.warnings.extend(remarks(warnings, Severity::Warning, &rules.policy_index.files)?);
    }
    validation.errors.extend(remarks(errors, Severity::Error, &rules.policy_index.files)?);
    Ok(validation)
}

/// The errors of the files in and beside a folder of policies that would not be loaded.
pub fn of_files(gate: &ReadOnlyGate, policies: &Folder) -> Result<Validation> {
    let invariants = Folder::or_own(None, gate.project(), Project::INVARIANTS)?;
    let found = find_overlooked(gate.project(), policies, &invariants);
    Ok(Validation {
        errors: found.iter().map(Remark::of_file).collect::<Result<_>>()?,
        ..Validation::default()
    })
}

/// Fails if something that looks meant as a policy or an invariant would not be loaded.
pub fn require_nothing_overlooked(project: &Project, policies: &Folder, invariants: &Folder) -> Result<()> {
    let found: Vec<_> =
        find_overlooked(project, policies, invariants).iter().map(ToString::to_string).collect();
    if found.is_empty() { Ok(()) } else { Err(Error::invalid(found.join("\n"))) }
}

/// Warns of what can match nothing in the policies and the invariants. A proof holds all the same,
/// but says less than its reader thinks.
pub fn unmatchable(rules: &Rulebook, site_invariants: &Folder) -> Result<Vec<Remark>> {
    let Checked { impossible, .. } = validate::check(rules.policy_index.files.clone(), &rules.catalog)?;
    let of_policies = with_unexplained(warnings::unmatchable(&rules.policy_index, rules)?, impossible);
    let mut found = remarks(of_policies, Severity::Warning, &rules.policy_index.files)?;
    let invariants = invariants::read(site_invariants, &rules.catalog)?;
    found.extend(remarks(warnings::unmatchable(&invariants, rules)?, Severity::Warning, &invariants.files)?);
    Ok(found)
}

fn find_overlooked(project: &Project, policies: &Folder, invariants: &Folder) -> Vec<Overlooked> {
    overlooked::find(project, (&policies.path, &policies.shown), (&invariants.path, &invariants.shown))
}

/// Adds the policies that can match nothing, but for those where the cause has been found.
fn with_unexplained(causes: Vec<Problem>, mut impossible: Vec<Problem>) -> Vec<Problem> {
    impossible.retain(|policy| !causes.iter().any(|cause| cause.overlaps(policy)));
    [causes, impossible].concat()
}

fn remarks(mut problems: Vec<Problem>, severity: Severity, files: &[PolicyFile]) -> Result<Vec<Remark>> {
    problems.sort_by(|one, other| {
        (&one.file, one.span.start, &one.message).cmp(&(&other.file, other.span.start, &other.message))
    });
    problems.dedup();
    let remark = |problem: Problem| {
        let text = files.iter().find(|file| file.name == problem.file).map(|file| &*file.text);
        Remark::new(problem, severity, text)
    };
    problems.into_iter().map(remark).collect()
}

impl Remark {
    fn new(problem: Problem, severity: Severity, text: Option<&str>) -> Result<Self> {
        let Problem { file, line, span, message, help } = problem;
        let diagnostic = MietteDiagnostic { help: help.clone(), ..MietteDiagnostic::new(&message) }
            .with_severity(severity);
        let report = match text {
            Some(text) => Report::new(diagnostic.with_label(LabeledSpan::underline(span)))
                .with_source_code(NamedSource::new(&file, text.to_owned())),
            None => Report::new(diagnostic),
        };
        let mut rendered = String::new();
        GraphicalReportHandler::new_themed(GraphicalTheme::unicode_nocolor())
            .with_wrap_lines(false)
            .render_report(&mut rendered, report.as_ref())
            .map_err(Error::internal)?;
        Ok(Self { file, line, message, help, rendered })
    }

    fn of_file(Overlooked { file, problem, fix }: &Overlooked) -> Result<Self> {
        let file = file.display().to_string();
        let message = format!("{file} {problem}");
        Self::new(
            Problem { file, line: 1, span: 0..0, message, help: Some(fix.clone()) },
            Severity::Error,
            None,
        )
    }

    /// The message quotes the upstream, the setting and the wrong name, which leads to its line.
    fn of_setting(message: &str, severity: Severity, sources: &Sources) -> Result<Self> {
        let config = sources.config.as_deref().unwrap_or_default();
        let file =
            PolicyFile { name: Project::GATE_CONFIG.into(), text: config.to_owned().into(), builtin: false };
        let place = format!("{}: ", file.name);
        let message = message.strip_prefix(&place).unwrap_or(message);
        let mut span = 0..0;
        for name in message.split('`').skip(1).step_by(2).take(3) {
            if let Some(at) = config.get(span.end..).and_then(|rest| rest.find(name)) {
                span = span.end + at..span.end + at + name.len();
            }
        }
        Self::new(Problem::new(&file, span, message), severity, Some(config))
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.rendered)
    }
}

impl fmt::Display for Validation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.errors.iter().chain(&self.warnings).try_for_each(|remark| writeln!(f, "{remark}"))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))?;
        let (errors, warnings) = (count(self.errors.len(), "error"), count(self.warnings.len(), "warning"));
        writeln!(f, "{}: {errors}, {warnings}.", count(self.policies, "site policy"))
    }
}
