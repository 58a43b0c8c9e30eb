//! The matrix as a table, as Markdown and as CSV.

use std::collections::{BTreeMap, BTreeSet};

use super::{Matrix, Role, Row};
use crate::base::error::{Error, Result};
use crate::base::newtypes::{ClosedSet, closed_set};
use crate::review::answer::Answer;
use crate::review::wording::{list, table};

closed_set! {
    #[derive(Default)]
    pub MatrixFormat {
        #[default]
        Table = "table",
        Markdown = "markdown",
        Csv = "csv",
    }
}

const STAR: &str = "The answer may differ with the arguments, the records, the claims or the time, and for an agent with \
     its name, chain or surface.";

impl Matrix {
    pub fn render(&self, format: MatrixFormat) -> Result<String> {
        match format {
            MatrixFormat::Table => Ok(self.table()),
            MatrixFormat::Markdown => Ok(self.markdown()),
            MatrixFormat::Csv => self.csv().map_err(Error::internal),
        }
    }

    fn table(&self) -> String {
        let headings: Vec<_> = Role::ALL.iter().map(|role| role.heading()).collect();
        let header = ["action"].into_iter().chain(headings.iter().map(String::as_str));
        let row = |row: &Row| {
            [row.action.to_string()].into_iter().chain(row.cells.iter().map(ToString::to_string)).collect()
        };
        let (owner, grid) = (self.owner.key(), table(header.collect(), self.rows.iter().map(row)));
        let mut starred: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for Row { action, cells } in &self.rows {
            for policy in cells.iter().flat_map(|cell| &cell.depends_on) {
                starred.entry(policy).or_default().insert(action);
            }
        }
        let notes: String =
            starred.iter().map(|(policy, actions)| format!("  {policy}: {}\n", list(actions))).collect();
        format!(
            "{grid}\n\nEach caller is tried on a record, or the partition, of {owner}.\n\
             * {STAR} It depends on these policies:\n{notes}"
        )
    }

    fn markdown(&self) -> String {
        let legend: String =
            Role::ALL.iter().map(|role| format!("- **{role}**: {}\n", role.meaning())).collect();
        let titles: String = Role::ALL.iter().map(|role| format!(" {} |", role.heading())).collect();
        let mut page = format!(
            "# Who can do what\n\nWritten by `animus policy matrix --format markdown`. Each cell is what the policies say to one \
             caller about a record, or the partition, of the owner's.\n\n{legend}\n`not-found` means that the record is hidden \
             from the caller, and `n/a` that there is no such call. A star: {}\n\n| action |{titles} refused by | a star depends on |\n|{}\n",
            STAR.to_lowercase(),
            "---|".repeat(Role::ALL.len() + 3)
        );
        for Row { action, cells } in &self.rows {
            let refusals = cells.iter().filter(|cell| cell.answer != Some(Answer::Allow));
            let refusing: BTreeSet<_> =
                refusals.flat_map(|cell| &cell.policies).map(|policy| &policy.id).collect();
            let open: BTreeSet<_> = cells.iter().flat_map(|cell| &cell.depends_on).collect();
            let texts = [action.to_string()].into_iter().chain(cells.iter().map(ToString::to_string));
            page.extend(
                texts.chain([list(refusing), list(open)]).map(|text| format!("| {} ", markdown_text(&text))),
            );
            page += "|\n";
        }
        page
    }

    /// One line for each cell, which suits a spreadsheet's filters.
    fn csv(&self) -> Result<String, Box<dyn std::error::Error>> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record([
            "action",
            "caller",
            "answer",
            "policies",
            "reasons",
            "depends_on",
            "surface",
            "further",
        ])?;
        for Row { action, cells } in &self.rows {
            for cell in cells {
                let reasons: Vec<_> =
                    cell.policies.iter().filter_map(|policy| policy.reason.as_deref()).collect();
                let fields = [
                    action.to_string(),
                    cell.caller.to_string(),
                    cell.answer.map_or("n/a", ClosedSet::as_str).to_owned(),
                    list(cell.policies.iter().map(|policy| &policy.id)),
                    reasons.join(" "),
                    list(&cell.depends_on),
                    cell.surface.to_string(),
                    list(&cell.further),
                ];
                csv.write_record(fields.map(spreadsheet_text))?;
            }
        }
        Ok(String::from_utf8(csv.into_inner()?)?)
    }
}

fn markdown_text(text: &str) -> String {
    let escape = |character: char| match character {
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' => format!("\\{character}"),
        _ if character.is_control() => " ".to_owned(),
        _ => character.to_string(),
    };
    text.chars().map(escape).collect()
}

/// A spreadsheet runs a field that starts like a formula, quoted or not.
fn spreadsheet_text(field: String) -> String {
    if field.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{field}") } else { field }
}
