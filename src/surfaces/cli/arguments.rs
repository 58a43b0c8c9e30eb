//! An operation's flags, made from its input schema, and the arguments that they spell.
//!
//! Values are not judged here. The gate does that, so a bad value is refused in the same words on
//! every surface, and is audited.

use std::fs::File;
use std::io::IsTerminal;
use std::path::Path;

use clap::{Arg, ArgAction, ArgMatches, Command};
use serde_json::Value;

use super::answer;
use super::globals::Globals;
use crate::base::error::{Error, Result};
use crate::base::json::{self, Object};
use crate::base::secret::Secret;
use crate::base::{files, limits};
use crate::model::catalog::{Action, Declaration, cedar_type};

/// This argument has no flag, so that it is never in a list of processes or a shell's history.
const FROM_STDIN: &str = "secret";

#[derive(Clone, Copy, PartialEq, Eq)]
enum FlagKind {
    Switch,
    Text,
    /// As `Text`, and `-` reads it from stdin, where no list of processes shows it.
    Secret,
    /// A flag for each item.
    Texts,
    /// As `Texts`, and items may be separated by commas.
    CommaList,
    Number,
    Json,
}

struct Flag<'a> {
    argument: &'a str,
    schema: &'a Object,
    kind: FlagKind,
}

pub fn add(mut command: Command, action: &Action) -> Command {
    let Some(declaration) = action.declaration else { return command };
    for flag in flags(action) {
        let help = flag.help(action.requires(flag.argument));
        let other_names = declaration
            .flags
            .iter()
            .filter(|(_, argument)| *argument == flag.argument)
            .map(|(name, _)| *name);
        let arg =
            Arg::new(flag.argument.to_owned()).long(flag.name()).visible_aliases(other_names).help(help);
        let value_name =
            if flag.kind == FlagKind::Json { "JSON".to_owned() } else { flag.argument.to_uppercase() };
        command = command.arg(match flag.kind {
            FlagKind::Switch => {
                arg.num_args(0..=1).require_equals(true).default_missing_value("true").value_name("BOOL")
            }
            FlagKind::Texts | FlagKind::CommaList => {
                arg.value_name(value_name).allow_hyphen_values(true).action(ArgAction::Append)
            }
            _ => arg.value_name(value_name).allow_hyphen_values(true),
        });
    }
    for argument in declaration.positional {
        let help = format!("The same as --{}", argument.replace('_', "-"));
        let is_list =
            flags(action).into_iter().any(|it| it.argument == *argument && it.kind == FlagKind::Texts);
        let arg = Arg::new(bare(argument)).value_name(argument.to_uppercase()).help(help);
        command = command.arg(if is_list { arg.num_args(1..) } else { arg });
    }
    if let Some(argument) = declaration.file {
        let help = format!("Read `{argument}` from this JSON file, or from stdin if it is -");
        command = command
            .arg(Arg::new("<file>").long("file").value_name("FILE").conflicts_with(argument).help(help));
    }
    if declaration.name == answer::TOOL { answer::add(command) } else { command }
}

pub fn of_command(action: &Action, matches: &ArgMatches, globals: &mut Globals) -> Result<Object> {
    let values = |id: &str| matches.try_get_many::<String>(id).ok().flatten().into_iter().flatten().cloned();
    let mut arguments = Object::new();
    for flag in flags(action) {
        let given: Vec<_> = globals
            .take(&flag.name())
            .into_iter()
            .chain(values(&bare(flag.argument)))
            .chain(values(flag.argument))
            .collect();
        if !given.is_empty() {
            arguments.insert(
                flag.argument.to_owned(),
                flag.value(given).map_err(|error| error.within(format!("--{}", flag.name())))?,
            );
        }
    }
    if let Some((Declaration { file: Some(argument), .. }, file)) =
        action.declaration.zip(values("<file>").next())
    {
        // The file holds the argument's value, alone or under its name.
        let value = match read_json(&file)? {
            Value::Object(mut wrapped) if wrapped.len() == 1 && wrapped.contains_key(argument) => {
                wrapped[argument].take()
            }
            value => value,
        };
        arguments.insert(argument.to_owned(), value);
    }
    if action.declaration.is_some() && action.requires(FROM_STDIN) {
        arguments.insert(FROM_STDIN.to_owned(), read_secret()?);
    }
    if *action.name == *answer::TOOL {
        answer::fill(matches, &mut arguments)?;
    }
    Ok(arguments)
}

pub fn of_call(matches: &ArgMatches) -> Result<Value> {
    match matches.get_one::<String>("args").map(String::as_str) {
        None => Ok(Object::new().into()),
        Some("-") => read_json("-"),
        Some(text) => json::parse(text).map_err(|error| error.within("--args")),
    }
}

fn read_secret() -> Result<Value> {
    if std::io::stdin().is_terminal() {
        return Err(Error::invalid("pipe the secret to this command; typed at a terminal, it would show"));
    }
    let text = files::read_from(std::io::stdin().lock(), 0, Path::new("stdin"), limits::BODY);
    Ok(text.map_err(Error::invalid)?.trim().into())
}

fn read_json(file: &str) -> Result<Value> {
    let shown = Path::new(if file == "-" { "stdin" } else { file });
    let text = match file {
        "-" => files::read_from(std::io::stdin().lock(), 0, shown, limits::MESSAGE),
        _ => File::open(file)
            .map_err(Error::io("read", shown))
            .and_then(|opened| files::read_from(opened, 0, shown, limits::MESSAGE)),
    };
    json::parse(&text.map_err(Error::invalid)?).map_err(|error| error.within(shown.display()))
}

fn bare(argument: &str) -> String {
    format!("<{argument}>")
}

fn flags(action: &Action) -> impl Iterator<Item = Flag<'_>> {
    let properties = action.input_schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    properties.filter(|(argument, _)| !["project_root", FROM_STDIN].contains(&argument.as_str())).filter_map(
        |(argument, schema)| {
            let schema = schema.as_object()?;
            let holds_text = || {
                schema
                    .get("items")
                    .and_then(Value::as_object)
                    .is_some_and(|item| cedar_type::types(item).eq(["string"]))
            };
            let kind = match cedar_type::types(schema).next() {
                Some("boolean") => FlagKind::Switch,
                Some("string") if schema.get("format").is_some_and(|format| format == Secret::FORMAT) => {
                    FlagKind::Secret
                }
                Some("string") => FlagKind::Text,
                Some("integer" | "number") => FlagKind::Number,
                Some("array") if holds_text() && (argument == "labels" || argument.ends_with("ids")) => {
                    FlagKind::CommaList
                }
                Some("array") if holds_text() => FlagKind::Texts,
                _ => FlagKind::Json,
            };
            Some(Flag { argument, schema, kind })
        },
    )
}

impl Flag<'_> {
    fn name(&self) -> String {
        self.argument.replace('_', "-")
    }

    fn help(&self, required: bool) -> String {
        let mut help =
            self.schema.get("description").and_then(Value::as_str).unwrap_or_default().replace('\n', " ");
        if let Some(members) = self.schema.get("enum").and_then(Value::as_array) {
            help +=
                &format!(" [{}]", members.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(", "));
        }
        help + &match (self.kind, self.schema.get("default")) {
            (FlagKind::Secret, _) => " (- reads it from stdin)".to_owned(),
            _ if required => " (required)".to_owned(),
            (FlagKind::CommaList, _) => " (comma-separated)".to_owned(),
            (FlagKind::Texts, _) => " (repeatable)".to_owned(),
            (FlagKind::Text, Some(Value::String(default))) if !default.is_empty() => {
                format!(" [default: {default}]")
            }
            (FlagKind::Number, Some(Value::Number(default))) => format!(" [default: {default}]"),
            _ => String::new(),
        }
    }

    fn value(&self, given: Vec<String>) -> Result<Value> {
        match (self.kind, given.as_slice()) {
            (FlagKind::Texts, _) => Ok(given.into()),
            (FlagKind::CommaList, _) => Ok(given
                .iter()
                .flat_map(|list| list.split(','))
                .map(str::trim)
                .filter(|item| !item.is_empty())
                .collect()),
            (FlagKind::Secret, [dash]) if dash == "-" => read_secret(),
            (FlagKind::Text | FlagKind::Secret, [text]) => Ok(text.as_str().into()),
            (FlagKind::Json, [text]) => json::parse(text),
            (FlagKind::Switch | FlagKind::Number, [text]) => {
                Ok(json::parse(text).unwrap_or_else(|_| text.as_str().into()))
            }
            _ => Err(Error::invalid("it was given more than once")),
        }
    }
}
