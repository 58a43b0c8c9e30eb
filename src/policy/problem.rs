//! Something that is wrong in a policy file, and where.

use std::ops::Range;

use miette::Diagnostic;

use super::source::PolicyFile;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub file: String,
    pub line: usize,
    /// Bytes of the file's text.
    pub span: Range<usize>,
    pub message: String,
    pub help: Option<String>,
}

impl Problem {
    pub fn new(file: &PolicyFile, span: Range<usize>, message: impl ToString) -> Self {
        Self {
            file: file.name.to_string(),
            line: file.line_at(span.start),
            span,
            message: message.to_string(),
            help: None,
        }
    }

    pub(super) fn from_cedar(file: &PolicyFile, diagnostic: &dyn Diagnostic, fallback: Range<usize>) -> Self {
        let label = diagnostic.labels().and_then(|mut labels| labels.next());
        let span = label.as_ref().map_or(fallback, |label| label.offset()..label.offset() + label.len());
        let help =
            diagnostic.help().map(|help| help.to_string()).or_else(|| label?.label().map(str::to_owned));
        Self { help: help.as_deref().map(plainly), ..Self::new(file, span, plainly(&diagnostic.to_string())) }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.file == other.file && self.span.start < other.span.end && other.span.start < self.span.end
    }
}

/// Cedar's words without its internal names, and without the policy's id: the place says that.
fn plainly(text: &str) -> String {
    let rest = text.strip_prefix("for policy `").and_then(|rest| rest.split_once('`'));
    let text = rest.map_or(text, |(_, rest)| rest.trim_start_matches([',', ':', ' ']));
    text.replace("__cedar::internal::AnyEntity", "entity").replace("__cedar::internal::", "")
}
