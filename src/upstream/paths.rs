//! Path arguments: each is resolved to the one file that it means, within its base folder.

use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};

use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use super::instance::UpstreamInstance;
use crate::base::error::{Error, Result};
use crate::base::limits::{self, Limit};
use crate::model::catalog::looks_like;
use crate::model::config::upstream::Paths;
use crate::model::records::access::PathFacts;

const LINKS: Limit = Limit::new(40, "40 links");

pub struct Base<'a> {
    declared: &'a Paths,
    /// The folder as the config spells it, which is how the server may spell it too.
    written: PathBuf,
    real: PathBuf,
    others: Vec<Self>,
}

impl<'a> Base<'a> {
    /// The folder need not exist yet.
    pub fn new(instance: &UpstreamInstance, declared: &'a Paths, base: &str) -> Result<Self> {
        let others = declared
            .other_bases
            .iter()
            .map(|other| Self::alone(instance, declared, other))
            .collect::<Result<_>>()?;
        Ok(Self { others, ..Self::alone(instance, declared, base)? })
    }

    fn alone(instance: &UpstreamInstance, declared: &'a Paths, base: &str) -> Result<Self> {
        let written = instance.project().path(instance.fill(base)?);
        let resolved = |existing: &Path| {
            let rest = written.strip_prefix(existing).ok()?.components();
            Some(existing.canonicalize().ok()?.components().chain(rest).collect())
        };
        let real =
            written.ancestors().find_map(resolved).ok_or_else(|| instance.failure("has no base folder"))?;
        Ok(Self { declared, written, real, others: Vec::new() })
    }

    /// Puts the resolved path in place of each path, and gives what policies see of them.
    pub fn resolve_arguments(&self, arguments: &mut Value) -> Result<Vec<PathFacts>> {
        let mut found = Vec::new();
        let Paths { arguments: names, relative_to, .. } = self.declared;
        let (later, first): (Vec<_>, Vec<_>) = names.iter().partition(|name| relative_to.contains_key(*name));
        for argument in first.into_iter().chain(later) {
            let steps: Vec<_> = argument.split('.').collect();
            let start =
                relative_to.get(argument).and_then(|other| arguments[&**other].as_str()).map(PathBuf::from);
            self.visit(arguments, &steps, &start.unwrap_or_default(), &mut found)
                .map_err(|error| error.within(argument))?;
        }
        Ok(found)
    }

    /// The one file that a path means, and what policies see of it.
    pub fn locate(&self, text: &str) -> Result<(PathBuf, PathFacts)> {
        let inner = match self.resolve(text) {
            Err(error) if text.starts_with('/') => {
                return self.others.iter().find_map(|base| base.locate(text).ok()).ok_or(error);
            }
            inner => inner?,
        };
        let segments: Vec<String> = inner.iter().map(composed).collect();

        let whole = self.real.components().chain(inner.components()).collect();
        Ok((whole, segments.into()))
    }

    fn visit(
        &self,
        value: &mut Value,
        steps: &[&str],
        start: &Path,
        found: &mut Vec<PathFacts>,
    ) -> Result<()> {
        match (value, steps) {
            (Value::Null, _) => Ok(()),
            (Value::Array(items), _) => {
                items.iter_mut().try_for_each(|item| self.visit(item, steps, start, found))
            }
            (Value::Object(members), [step, rest @ ..]) => {
                if members.keys().any(|name| name != step && looks_like(name, step)) {
                    return Err(Error::invalid(format!("it must be spelt `{step}`")));
                }
                members.get_mut(*step).map_or(Ok(()), |member| self.visit(member, rest, start, found))
            }
            (Value::String(text), []) => {
                limits::PATHS.check("the call", found.len() + 1)?;
                let (whole, facts) = self.locate(&start.join(&*text).to_string_lossy())?;
                *text = whole
                    .into_os_string()
                    .into_string()
                    .map_err(|_| Error::invalid("it is not valid UTF-8"))?;
                found.push(facts);
                Ok(())
            }
            (_, []) => Err(Error::invalid("it must be a path or a list of paths")),
            _ => Ok(()),
        }
    }

    /// The path from the base, free of links and dots. No step looks outside the base, so no
    /// answer depends on what is there.
    fn resolve(&self, text: &str) -> Result<PathBuf> {
        limits::PATH.check("the path", text.len())?;
        if text.starts_with('~') || text.contains('\0') {
            return Err(Error::invalid("a path cannot start with `~` or hold a NUL"));
        }
        let (mut inner, mut ahead, mut links) = (PathBuf::new(), Vec::new(), 0);
        self.follow(Path::new(text), &mut inner, &mut ahead)?;
        while let Some(step) = ahead.pop() {
            if step == ".." {
                inner.pop().then_some(()).ok_or_else(outside)?;
                continue;
            }
            let folder = self.real.join(&inner);
            let name = entry(&folder, &step)?;
            match folder.join(&name).read_link() {
                Ok(target) => {
                    links += 1;
                    LINKS.check("the path", links)?;
                    self.follow(&target, &mut inner, &mut ahead)?;
                }
                Err(_) => inner.push(name),
            }
        }
        Ok(inner)
    }

    /// Puts a path's steps before those still ahead, which are kept last first.
    fn follow(&self, mut path: &Path, inner: &mut PathBuf, ahead: &mut Vec<OsString>) -> Result<()> {
        if path.is_absolute() {
            path =
                path.strip_prefix(&self.real).or(path.strip_prefix(&self.written)).map_err(|_| outside())?;
            inner.clear();
        }
        let steps = path.components().filter(|step| *step != Component::CurDir);
        ahead.extend(steps.rev().map(|step| step.as_os_str().to_owned()));
        Ok(())
    }
}

/// The folder's own name for an entry. Servers and file systems fall back on another Unicode form
/// of a name, and some file systems on another case.
fn entry(folder: &Path, asked: &OsStr) -> Result<OsString> {
    let exists = folder.join(asked).symlink_metadata().is_ok();
    let wanted = composed(asked);
    let names = || folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    if exists && names().any(|name| name == asked) {
        return Ok(asked.to_owned());
    }
    let same = |name: &OsString| match composed(name) {
        name if exists => name.to_lowercase() == wanted.to_lowercase(),
        name => name == wanted,
    };
    let mut matching = names().filter(same);
    match (matching.next(), matching.next()) {
        (Some(name), None) => Ok(name),
        (None, _) if exists => Ok(asked.to_owned()),
        (None, _) => Ok(wanted.into()),
        (Some(_), Some(_)) => Err(Error::invalid("two files have this name, in different Unicode forms")),
    }
}

fn composed(name: &OsStr) -> String {
    name.to_string_lossy().nfc().collect()
}

fn outside() -> Error {
    Error::invalid("the path leads outside its base folder")
}
