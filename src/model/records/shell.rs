//! What a shell command says that it runs, reads and writes.
//!
//! Only a few plain forms are taken at their word. Whatever else the text holds makes it opaque.

mod programs;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tree_sitter::{Node, Parser};

use crate::base::error::{Error, Result};
use crate::base::limits::Limit;

const TEXT: Limit = Limit::new(256 * 1024, "256 KiB");
const COMMANDS: Limit = Limit::new(256, "256 simple commands");
const REDIRECTIONS: Limit = Limit::new(256, "256 redirections");
/// Any `cd` may fail or be skipped, so each one doubles the folders that the shell may be in.
const MOST_FOLDERS: usize = 16;

/// The syntax that only puts commands in an order.
#[rustfmt::skip]
const PLAIN_SYNTAX: &[&str] = &[
    "program", "list", "pipeline", "subshell", "redirected_statement", "command_name", "file_descriptor",
    "if_statement", "elif_clause", "else_clause", "if", "then", "elif", "else", "fi",
    ";", "&", "&&", "||", "|", "|&", "(", ")", "<", ">", ">>", ">|", "&>", "&>>", "<&", ">&",
];
const WORDS: [&str; 5] = ["word", "number", "raw_string", "string", "concatenation"];
const STREAMS: [&str; 4] = ["/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr"];

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SimpleCommand {
    pub program: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subcommand: Option<String>,
    /// All the words after the program.
    pub args: Vec<String>,
    pub line: String,
    pub opaque: bool,
    /// The audit trail has only a hash of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_hashed: bool,
}

#[derive(Debug, Default)]
pub struct Script {
    /// There is at least one.
    pub commands: Vec<SimpleCommand>,
    /// The files of its redirections, from the folder in which it starts.
    pub reads: Vec<PathBuf>,
    pub writes: Vec<PathBuf>,
}

struct Reader<'a> {
    text: &'a str,
    script: Script,
    folders: Vec<PathBuf>,
    /// Where the last token ended.
    read_to: usize,
    /// Where the last opaque command ends. Nothing before that can make the others opaque.
    opaque_to: usize,
    is_plain: bool,
}

impl Script {
    pub fn parse(text: &str) -> Result<Self> {
        TEXT.check("the command", text.len())?;
        let mut parser = Parser::new();
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).map_err(Error::internal)?;
        let tree = parser.parse(text, None).ok_or_else(|| Error::internal("the shell parser stopped"))?;
        let is_plain = !tree.root_node().has_error() && !text.contains(['\0', '\r']);
        let (script, folders) = (Self::default(), vec![PathBuf::new()]);
        let mut reader = Reader { text, script, folders, read_to: 0, opaque_to: 0, is_plain };
        let mut ahead = vec![tree.root_node()];
        while let Some(node) = ahead.pop() {
            if reader.visit(node)? {
                ahead.extend(children(node).into_iter().rev());
            }
        }
        Ok(reader.finish())
    }
}

impl<'a> Reader<'a> {
    /// True if the node's children are still to be read.
    fn visit(&mut self, node: Node<'_>) -> Result<bool> {
        let is_word = WORDS.contains(&node.kind()) && self.literal(node).is_some();
        let mut is_plain = match node.kind() {
            "command" => self.command(node).map(|()| true)?,
            "file_redirect" => self.redirection(node)?,
            "comment" => {
                node.start_byte() == 0 || self.between(0, node.start_byte()).ends_with([' ', '\t', '\n'])
            }
            kind => is_word || PLAIN_SYNTAX.contains(&kind),
        };
        let is_token = is_word || node.child_count() == 0;
        if is_token {
            // The parser skips more kinds of space than a shell does.
            is_plain &= is_space(self.between(self.read_to, node.start_byte()), "\n");
            self.read_to = node.end_byte();
        }
        self.is_plain &= is_plain || node.start_byte() < self.opaque_to;
        Ok(!is_token)
    }

    fn command(&mut self, node: Node<'_>) -> Result<()> {
        COMMANDS.check("the command", self.script.commands.len() + 1)?;
        let mut parts = children(node);
        let mut opaque = !self.are_on_one_line(&parts);
        parts.retain(|part| part.kind() != "file_redirect");
        let assignments = parts.iter().take_while(|part| part.kind() == "variable_assignment").count();
        opaque |= assignments > 0 || parts.iter().any(|part| self.literal(*part).is_none());
        let word = |part: &Node<'_>| self.literal(*part).unwrap_or_else(|| self.of(*part).to_owned());
        let mut words = parts[assignments..].iter().map(word);
        let (program, args) = (words.next().unwrap_or_default(), Vec::from_iter(words));
        opaque |= programs::hides_what_runs(&program, &args);
        if program == "cd" {
            opaque |= !self.change_folder(&args);
        }
        if opaque {
            self.opaque_to = self.opaque_to.max(node.end_byte());
        }
        let subcommand = programs::subcommand(&program, &args).map(str::to_owned);
        let line = self.of(node).to_owned();
        self.script.commands.push(SimpleCommand {
            program,
            subcommand,
            args,
            line,
            opaque,
            is_hashed: false,
        });
        Ok(())
    }

    /// False if there is no telling where it leads.
    fn change_folder(&mut self, args: &[String]) -> bool {
        match args {
            [folder] if !folder.starts_with('-') && self.folders.len() < MOST_FOLDERS => {
                self.folders.extend(self.reached_by(folder));
                true
            }
            _ => false,
        }
    }

    /// False if it is not plain.
    fn redirection(&mut self, node: Node<'_>) -> Result<bool> {
        let mut parts = children(node);
        parts.retain(|part| part.kind() != "file_descriptor");
        let [operator, target, more @ ..] = &parts[..] else { return Ok(false) };
        let Some(file) = self.literal(*target) else { return Ok(false) };
        let is_stream = STREAMS.contains(&&*file)
            || (operator.kind().ends_with('&') && file.bytes().all(|byte| byte.is_ascii_digit()));
        let paths = if is_stream { Vec::new() } else { self.reached_by(&file) };
        let Script { reads, writes, .. } = &mut self.script;
        if operator.kind().starts_with('<') { &mut *reads } else { &mut *writes }.extend(paths);
        REDIRECTIONS.check("the command", reads.len() + writes.len())?;
        // Words after the file are the command's arguments, and bash makes connections through /dev.
        let is_on_one_line = is_space(self.between(operator.end_byte(), target.start_byte()), "");
        Ok(more.is_empty() && is_on_one_line && (is_stream || !file.starts_with("/dev/")))
    }

    fn reached_by(&self, path: &str) -> Vec<PathBuf> {
        match path.starts_with(['/', '~']) {
            true => vec![path.into()],
            false => self.folders.iter().map(|folder| folder.join(path)).collect(),
        }
    }

    fn are_on_one_line(&self, parts: &[Node<'_>]) -> bool {
        parts.windows(2).all(|pair| {
            let gap = self.between(pair[0].end_byte(), pair[1].start_byte());
            !gap.is_empty() && is_space(gap, "")
        })
    }

    fn finish(mut self) -> Script {
        self.is_plain &= is_space(self.between(self.read_to, self.text.len()), "\n");
        if self.script.commands.is_empty() {
            self.is_plain = false;
            self.script
                .commands
                .push(SimpleCommand { line: self.text.to_owned(), ..SimpleCommand::default() });
        }
        self.script.commands.iter_mut().for_each(|command| command.opaque |= !self.is_plain);
        self.script
    }

    fn literal(&self, node: Node<'_>) -> Option<String> {
        unquoted(self.of(node))
    }

    fn of(&self, node: Node<'_>) -> &'a str {
        self.between(node.start_byte(), node.end_byte())
    }

    fn between(&self, start: usize, end: usize) -> &'a str {
        self.text.get(start..end).unwrap_or("?")
    }
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.children(&mut node.walk()).collect()
}

fn is_space(gap: &str, or: &str) -> bool {
    gap.split(" \\\n").flat_map(str::chars).all(|letter| [' ', '\t'].contains(&letter) || or.contains(letter))
}

/// One word without its quotes. None if a shell would expand or split it. A leading `~/` is kept.
fn unquoted(word: &str) -> Option<String> {
    let is_home = word == "~" || word.starts_with("~/");
    let (mut letters, mut quote, mut text) = (word.chars(), None, String::new());
    while let Some(letter) = letters.next() {
        match (quote, letter) {
            (None, '\'' | '"') => quote = Some(letter),
            (Some(open), _) if open == letter => quote = None,
            (Some('\''), _) => text.push(letter),
            (_, '\\') => {
                let escaped = letters.next().filter(|next| *next != '\n')?;
                text.extend((quote.is_some() && !"$`\"\\".contains(escaped)).then_some('\\'));
                text.push(escaped);
            }
            (_, '$' | '`') => return None,
            (None, _) if "*?[]{}()<>|&;".contains(letter) || letter.is_whitespace() => return None,
            _ => text.push(letter),
        }
    }
    let starts_oddly = word.is_empty() || word.starts_with(['#', '=']) || (text.starts_with('~') && !is_home);
    (quote.is_none() && !starts_oddly).then_some(text)
}
