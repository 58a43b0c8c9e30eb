//! Loads a changed set of policies by parsing and validating only those that are new.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::index::{Entry, PolicyIndex, annotation};
use super::source::PolicyFile;
use super::validate;
use crate::base::error::Result;
use crate::model::catalog::Catalog;

/// Policies that were valid under one set of settings, by the hash of their text.
#[derive(Default, Serialize, Deserialize)]
pub struct Validated(HashMap<String, (Option<String>, Entry)>);

impl Validated {
    /// The index of the files, and all of their policies as validated. Errors are those of
    /// [`validate::check`] on the whole set.
    pub fn load(mut self, files: Vec<PolicyFile>, catalog: &Catalog) -> Result<(PolicyIndex, Self)> {
        let places = files.iter().enumerate().flat_map(|(position, file)| {
            policies_in(&file.text).map(move |span| (position, digest(file, &span), span))
        });
        let places = Vec::from_iter(places);
        let new = places.iter().filter(|(_, digest, _)| !self.0.contains_key(digest));
        let new = new.map(|(position, _, span)| (&files[*position], span));
        let mut texts = [false, true].map(|builtin| PolicyFile { name: "".into(), text: "".into(), builtin });
        new.for_each(|(file, span)| {
            texts[usize::from(file.builtin)].text.to_mut().extend([&file.text[span.clone()], "\n"])
        });
        (texts[0].name, texts[1].name) = ("site".into(), "built-in".into());
        if let Ok(checked) = validate::check(texts.into(), catalog)?.valid() {
            self.0.extend(Self::of(&checked)?.0);
        }

        let (mut kept, mut ids, mut entries) = (Self::default(), HashSet::new(), Vec::new());
        for (position, digest, span) in places {
            // An id with a colon could be the place of a policy that has none.
            let is_unique = |id: &String| !id.contains(".cedar:") && ids.insert(id.clone());
            let Some((id, entry)) = self.0.get(&digest).filter(|(id, _)| id.as_ref().is_none_or(is_unique))
            else {
                let whole = validate::check(files, catalog)?.valid()?;
                return Self::of(&whole).map(|validated| (whole, validated));
            };
            entries.push(entry.moved_to(position, span));
            kept.0.insert(digest, (id.clone(), entry.moved_to(0, 0..0)));
        }
        Ok((PolicyIndex::new(files, entries), kept))
    }

    fn of(index: &PolicyIndex) -> Result<Self> {
        let described = index.entries.iter().map(|entry| {
            let id = annotation(index.policy(entry)?, "id").filter(|id| !id.trim().is_empty());
            Ok((
                digest(&index.files[entry.file], &entry.span),
                (id.map(str::to_owned), entry.moved_to(0, 0..0)),
            ))
        });
        described.collect::<Result<_>>().map(Self)
    }
}

/// Built-in policies are not validated, so a site's copy of one is another policy.
fn digest(file: &PolicyFile, span: &Range<usize>) -> String {
    let mut hasher = blake3::Hasher::new();
    hasher.update(&[file.builtin.into()]).update(file.text[span.clone()].as_bytes()).finalize().to_hex()[..32]
        .to_owned()
}

/// Cuts after each `;` that is outside a string and a comment. A wrong cut only costs time: Cedar
/// has found exactly one policy in each text that is known.
fn policies_in(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut bytes = text.bytes().enumerate().peekable();
    std::iter::from_fn(move || {
        let mut start = None;
        while let Some((at, byte)) = bytes.next() {
            match byte {
                b'/' if bytes.next_if(|(_, next)| *next == b'/').is_some() => {
                    bytes.find(|(_, byte)| matches!(byte, b'\n' | b'\r'));
                }
                b' ' | b'\t' | b'\n' | b'\r' => {}
                b';' => return Some(start.unwrap_or(at)..at + 1),
                _ => _ = start.get_or_insert(at),
            }
            while byte == b'"'
                && bytes.find(|(_, byte)| matches!(byte, b'"' | b'\\')).is_some_and(|it| it.1 == b'\\')
            {
                bytes.next();
            }
        }
        start.map(|start| start..text.len())
    })
}

#[cfg(test)]
mod tests;
