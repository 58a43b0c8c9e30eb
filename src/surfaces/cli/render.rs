//! Any result as tables and lines, for a person.

use comfy_table::{Table, presets};
use serde_json::Value;

use crate::base::json::Object;
use crate::base::newtypes::clip;
use crate::base::visible;

const WIDEST_CELL: usize = 100;

/// `columns` are the fields to show of the records in a list; without them, all are shown.
pub fn value(value: &Value, columns: &[&str]) -> String {
    match value {
        Value::Null => "None.".to_owned(),
        Value::Array(items) if items.is_empty() => "None.".to_owned(),
        Value::Array(items) if items.iter().all(Value::is_object) => table(items, columns),
        Value::Object(members) if members.contains_key("verb") => self::value(&value["result"], columns),
        Value::Object(members) => record(members, columns),
        other => cell(other),
    }
}

fn record(members: &Object, columns: &[&str]) -> String {
    let width = members.keys().map(String::len).max().unwrap_or_default() + 1;
    // A value's further lines are indented, so that none of them can pass for a field.
    let next_line = format!("\n{:width$} ", "");
    let lines =
        members.iter().filter(|(name, _)| *name != "schema").filter_map(|(name, member)| match member {
            Value::Array(items) if items.first().is_some_and(Value::is_object) => {
                Some(format!("\n{}\n\n", table(items, columns)))
            }
            _ => Some(cell(member))
                .filter(|text| !text.is_empty())
                .map(|text| format!("{:<width$} {}\n", format!("{name}:"), text.replace('\n', &next_line))),
        });
    lines.collect::<String>().trim_matches('\n').to_owned()
}

fn table(rows: &[Value], columns: &[&str]) -> String {
    let present = |column: &&str| rows.iter().any(|row| row.get(column).is_some());
    let mut columns: Vec<&str> = columns.iter().copied().filter(present).collect();
    if columns.is_empty() {
        columns.extend(
            rows.first().and_then(Value::as_object).into_iter().flat_map(Object::keys).map(String::as_str),
        );
    }
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(columns.iter().map(|column| column.to_uppercase()));
    for row in rows {
        table.add_row(columns.iter().map(|column| {
            let text = visible::escaped(&cell(&row[column])).replace(['\n', '\t'], " ");
            if text.len() > WIDEST_CELL { format!("{}…", clip(&text, WIDEST_CELL)) } else { text }
        }));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(", "),
        Value::Object(error) if error.contains_key("exit_code") => cell(&value["message"]),
        Value::Object(members) => {
            let pairs = members
                .iter()
                .filter(|(_, member)| !member.is_null())
                .map(|(name, member)| format!("{name}={}", cell(member)));
            pairs.collect::<Vec<_>>().join(" ")
        }
        other => other.to_string(),
    }
}
