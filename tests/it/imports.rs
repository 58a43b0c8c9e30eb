//! Imports point one way, so that the source can be read in one order.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Peekable;

use crate::support::*;

/// A path from the crate's root, such as `["gate", "relay"]`.
type ModulePath = Vec<String>;
type Imports = BTreeMap<ModulePath, BTreeSet<ModulePath>>;

/// From the top down.
const FOLDERS: [&str; 10] =
    ["surfaces", "ops", "review", "upstream", "gate", "policy", "store", "system", "model", "base"];

#[test]
fn the_source_is_ten_folders_beside_the_two_roots() {
    let entries = std::fs::read_dir(repository("src")).unwrap();
    let found: BTreeSet<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    assert_eq!(found, FOLDERS.iter().chain(&["lib.rs", "main.rs"]).map(ToString::to_string).collect());
}

#[test]
fn a_folder_imports_only_from_those_below_it() {
    let rank =
        |module: &ModulePath| FOLDERS.iter().position(|top| module.first().is_some_and(|it| it == top));
    let mut upward = Vec::new();
    for (file, imported) in imports(&sources()) {
        let above = imported.iter().filter(|other| rank(other) < rank(&file));
        upward.extend(above.map(|other| format!("{} imports {}", file.join("::"), other.join("::"))));
    }
    assert_eq!(upward, Vec::<String>::new(), "these go against the order {FOLDERS:?}");
}

#[test]
fn the_modules_inside_a_folder_have_no_import_cycle() {
    let found = cycles_in_folders(&imports(&sources()));
    assert!(found.is_empty(), "these imports are on a cycle:\n{}", found.join("\n"));
}

/// Elsewhere a folder's own file may both define what its modules use and call them.
#[test]
fn the_files_of_the_gate_the_upstreams_and_the_records_have_no_import_cycle() {
    let all = imports(&sources());
    for folder in ["gate", "upstream", "model::records"] {
        let mut within = all.clone();
        within.retain(|file, _| file.join("::").starts_with(folder));
        assert!(within.values().flatten().any(|file| within.contains_key(file)));
        assert_eq!(cycles(within), Vec::<String>::new());
    }
}

#[test]
fn two_subfolders_are_on_a_cycle_even_if_none_of_their_files_is() {
    let imports = imports(&made_up(&[
        ("top", "mod a; mod b; mod c;"),
        ("top/a", "mod one; mod two;"),
        ("top/a/one", "use crate::top::b::B;"),
        ("top/a/two", ""),
        ("top/b", "use super::a::two::Two;"),
        ("top/c", "use super::b::B;"),
    ]));
    assert_eq!(cycles(imports.clone()), Vec::<String>::new());
    assert_eq!(cycles_in_folders(&imports), ["top::a::one imports top::b", "top::b imports top::a::two"]);
}

#[test]
fn a_cycle_is_found_through_a_group_a_re_export_and_a_path_in_code() {
    let sources = made_up(&[
        ("top", "mod a; mod b; mod c; mod d; pub use b::{B, Other as Renamed};"),
        ("top/a", "use super::{Renamed, d::{self, D}};"),
        ("top/b", "fn f() { crate::top::c::g(); }"),
        ("top/c", "use super::a::*;"),
        ("top/d", "// use super::a::A;\n#[cfg(test)]\nmod tests {\n    use crate::top::a::A;\n}"),
    ]);
    assert_eq!(cycles(imports(&sources)), ["top::a", "top::b", "top::c"]);
}

fn made_up(files: &[(&str, &str)]) -> BTreeMap<ModulePath, String> {
    files
        .iter()
        .map(|(path, text)| (path.split('/').map(str::to_owned).collect(), (*text).to_owned()))
        .collect()
}

/// Each import from one module of a folder to another that leads back to it. A module includes all below it.
fn cycles_in_folders(imports: &Imports) -> Vec<String> {
    let between_siblings = imports.iter().flat_map(|(file, others)| {
        others.iter().filter_map(move |other| {
            let depth = file.iter().zip(other).position(|(own, others)| own != others)?;
            Some((&file[..=depth], &other[..=depth], file, other))
        })
    });
    let edges: Vec<_> = between_siblings.collect();
    let leads = |start: &[String], end: &[String]| {
        let (mut seen, mut ahead) = (BTreeSet::new(), vec![start]);
        while let Some(module) = ahead.pop() {
            ahead.extend(
                edges.iter().filter(|edge| edge.0 == module && seen.insert(edge.1)).map(|edge| edge.1),
            );
        }
        seen.contains(end)
    };
    let on_cycles = edges.iter().filter(|(from, to, ..)| leads(to, from));
    on_cycles.map(|(.., file, other)| format!("{} imports {}", file.join("::"), other.join("::"))).collect()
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
