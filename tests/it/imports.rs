//! Imports point one way, so that the source can be read in one order.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Peekable;

use crate::support::*;

/// A path from the crate's root, such as `["gate", "relay"]`.
type ModulePath = Vec<String>;
type Imports = BTreeMap<ModulePath, BTreeSet<ModulePath>>;

#[test]
fn a_top_level_module_imports_only_those_listed_after_it() {
    let root = std::fs::read_to_string(repository("src/lib.rs")).unwrap();
    let order: Vec<_> =
        root.lines().filter_map(|line| line.rsplit_once("mod ")?.1.strip_suffix(';')).collect();
    let rank =
        |module: &ModulePath| module.first().map(|name| order.iter().position(|top| top == name).unwrap());
    let mut upward = Vec::new();
    for (file, imported) in imports(&sources()) {
        let above = imported.iter().filter(|other| rank(other) < rank(&file));
        upward.extend(above.map(|other| format!("{} imports {}", file.join("::"), other.join("::"))));
    }
    assert_eq!(upward, Vec::<String>::new(), "these go against the order in src/lib.rs");
}

#[test]
fn the_files_of_the_gate_the_upstreams_and_the_records_have_no_import_cycle() {
    let all = imports(&sources());
    for folder in ["gate", "upstream", "records"] {
        let mut within = all.clone();
        within.retain(|file, _| file.first().is_some_and(|top| top == folder));
        assert!(within.values().flatten().any(|file| within.contains_key(file)));
        assert_eq!(cycles(within), Vec::<String>::new());
    }
}

#[test]
fn a_cycle_is_found_through_a_group_a_re_export_and_a_path_in_code() {
    let sources = [
        ("top", "mod a; mod b; mod c; mod d; pub use b::{B, Other as Renamed};"),
        ("top/a", "use super::{Renamed, d::{self, D}};"),
        ("top/b", "fn f() { crate::top::c::g(); }"),
        ("top/c", "use super::a::*;"),
        ("top/d", "// use super::a::A;\n#[cfg(test)]\nmod tests {\n    use crate::top::a::A;\n}"),
    ];
    let sources = sources.map(|(path, text)| (path.split('/').map(str::to_owned).collect(), text.to_owned()));
    assert_eq!(cycles(imports(&sources.into())), ["top::a", "top::b", "top::c"]);
}

/// The files that are left once each that is on no path from a cycle to a cycle is taken away.
fn cycles(mut imports: Imports) -> Vec<String> {
    loop {
        let before = imports.clone();
        imports.retain(|file, imported| {
            imported.iter().any(|other| before.contains_key(other))
                && before.values().any(|others| others.contains(file))
        });
        if imports.len() == before.len() {
            return imports.keys().map(|file| file.join("::")).collect();
        }
    }
}

/// The text of each of the library's files, but for its unit tests.
fn sources() -> BTreeMap<ModulePath, String> {
    let root = repository("src");
    let files = walkdir::WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path());
    let source = |file: std::path::PathBuf| {
        let relative = file.strip_prefix(&root).unwrap().to_str()?.strip_suffix(".rs")?;
        let names = relative.split('/').filter(|name| *name != "mod" && relative != "lib");
        let module: ModulePath = names.map(str::to_owned).collect();
        let is_wanted = relative != "main" && module.iter().all(|name| name != "tests");
        is_wanted.then(|| (module, std::fs::read_to_string(&file).unwrap()))
    };
    files.filter_map(source).collect()
}

/// For each file, the other files that define what it names.
fn imports(sources: &BTreeMap<ModulePath, String>) -> Imports {
    let named: BTreeMap<_, _> =
        sources.iter().map(|(file, text)| (file, paths(file, text, sources))).collect();
    let defined_in = |mut path: ModulePath| loop {
        let length = (0..=path.len()).rfind(|length| sources.contains_key(&path[..*length])).unwrap();
        let file = path[..length].to_vec();
        match named[&file].iter().find(|(name, _)| path.get(length) == Some(name)) {
            Some((_, exported)) if *exported != path => path = exported.clone(),
            _ => return file,
        }
    };
    let of_file = |(file, paths): (&&ModulePath, &Vec<(String, ModulePath)>)| {
        let others = paths.iter().map(|(_, path)| defined_in(path.clone())).filter(|other| other != *file);
        ((*file).clone(), others.collect())
    };
    named.iter().map(of_file).collect()
}

/// Each path into the crate that a file has, from the root, with the name that a `use` gives it.
fn paths(file: &ModulePath, text: &str, sources: &BTreeMap<ModulePath, String>) -> Vec<(String, ModulePath)> {
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code: Vec<_> = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let spaced = code.join(" ").replace("::", " § ");
    let spaced: String = spaced
        .chars()
        .flat_map(
            |each| if each.is_alphanumeric() || each == '_' { vec![each] } else { vec![' ', each, ' '] },
        )
        .collect();
    let mut words = spaced.split_whitespace().peekable();
    let mut found = Vec::new();
    let mut previous = "";
    while let Some(word) = words.next() {
        let is_use = std::mem::replace(&mut previous, word) == "use";
        let child = [&file[..], &[word.to_owned()]].concat();
        let start = match word {
            _ if words.peek() != Some(&"§") => continue,
            "crate" => Vec::new(),
            "super" => file[..file.len() - 1].to_vec(),
            _ if sources.contains_key(&child) => child,
            _ => continue,
        };
        let mut read = Vec::new();
        read_rest(start, &mut words, &mut read);
        found.extend(read.into_iter().map(|(name, path)| (if is_use { name } else { String::new() }, path)));
    }
    found
}

/// Reads on from a path's start, in words where `§` stands for `::`.
fn read_rest<'a>(
    mut path: ModulePath,
    words: &mut Peekable<impl Iterator<Item = &'a str>>,
    found: &mut Vec<(String, ModulePath)>,
) {
    while words.next_if_eq(&"§").is_some() {
        match words.next().unwrap() {
            "{" => {
                while let Some(word) = words.next().filter(|word| *word != "}") {
                    match word {
                        "," => {}
                        "self" => read_rest(path.clone(), words, found),
                        _ => read_rest([&path[..], &[word.to_owned()]].concat(), words, found),
                    }
                }
                return;
            }
            "super" => drop(path.pop()),
            word => path.push(word.to_owned()),
        }
    }
    let renamed = words.next_if_eq(&"as").and_then(|_| words.next());
    found.push((renamed.or(path.last().map(String::as_str)).unwrap_or_default().to_owned(), path));
}
