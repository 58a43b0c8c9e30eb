//! Finds what looks meant as a policy, an invariant or the settings, and is not loaded.

use std::collections::HashSet;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::source;
use crate::base::files;
use crate::model::config::Project;

/// How deep a stray file is looked for in the folders beside the policies.
const DEPTH_BESIDE: usize = 4;
/// How much of a file is read to see whether it starts as a policy does.
const OPENING: u64 = 8192;

/// A folder's path, and what messages call it.
pub type Named<'a> = (&'a Path, &'a Path);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Overlooked {
    pub file: PathBuf,
    pub problem: String,
    pub fix: String,
}

/// Searches the folders of policies and invariants that are in use, and the rest of `.animus`.
pub fn find(project: &Project, policies: Named<'_>, invariants: Named<'_>) -> Vec<Overlooked> {
    let loaded = [policies.0, invariants.0].into_iter().flat_map(|folder| files::walk(folder).flatten());
    let loaded = loaded.filter(|entry| entry.file_type().is_file() && is_cedar(entry.path()));
    let search = Search { loaded: loaded.filter_map(|entry| entry.path().canonicalize().ok()).collect() };

    let mut found = search.within(policies);
    found.extend(misplaced_invariants(policies));
    found.extend(search.within(invariants));
    found.extend(search.beside(project, [policies.0, invariants.0]));
    found
}

/// What is wrong with a folder of invariants that lies among the policies.
pub fn invariants_among_policies(folder: PathBuf) -> Overlooked {
    Overlooked {
        file: folder,
        problem: "is among the policies, where its invariants would be enforced and not proved".to_owned(),
        fix: format!("move it to {}, or give it another name if it holds policies", Project::INVARIANTS),
    }
}

fn misplaced_invariants((folder, shown): Named<'_>) -> Option<Overlooked> {
    let policies = files::find(folder, shown, &["cedar"]).ok()?;
    let inner = policies.iter().find_map(|file| source::invariants_folder(file))?;
    Some(invariants_among_policies(shown.join(inner)))
}

struct Search {
    /// The real paths of the files that are loaded. A link may give one of them another name.
    loaded: HashSet<PathBuf>,
}

impl Search {
    fn within(&self, (folder, shown): Named<'_>) -> Vec<Overlooked> {
        let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
        let walk = walk.filter_entry(|entry| entry.depth() == 0 || !belongs_to_a_tool(entry));
        let judge = |entry: Result<DirEntry, walkdir::Error>| {
            let path = entry.as_ref().map_or_else(|error| error.path(), |entry| Some(entry.path()))?;
            let inner = path.strip_prefix(folder).ok()?;
            let file = shown.components().chain(inner.components()).collect();
            let hidden = inner.iter().any(files::is_hidden);
            if entry.is_err() {
                return broken_link(path, file).filter(|_| !hidden);
            }
            let (problem, fix) = match (hidden, is_cedar(path)) {
                _ if !self.is_stray_policy(path) => return None,
                (true, _) => ("it is hidden", "take the `.` off the start of its name, or its folder's"),
                (false, true) => ("it is not an ordinary file", "replace it with one"),
                (false, false) => ("its name does not end in `.cedar`", "rename it"),
            };
            Some(Overlooked {
                file,
                problem: format!("is not loaded, because {problem}"),
                fix: format!("{fix}; or, if it is not meant to count, move it out of {}", shown.display()),
            })
        };
        walk.filter_map(judge).collect()
    }

    fn beside(&self, project: &Project, in_use: [&Path; 2]) -> Vec<Overlooked> {
        let own = [
            Project::POLICIES,
            Project::INVARIANTS,
            Project::PREVIOUS_POLICIES,
            Project::PREVIOUS_CONFIG,
            Project::STATE,
            // There may be thousands of these, and every call would pay for the search.
            ".animus/partitions",
        ];
        let own = own.map(|name| project.path(name));
        let known = own.iter().map(PathBuf::as_path).chain(in_use);
        let known: HashSet<_> = known.filter_map(|folder| folder.canonicalize().ok()).collect();
        let is_known = |entry: &DirEntry| {
            entry.file_type().is_dir() && entry.path().canonicalize().is_ok_and(|real| known.contains(&real))
        };
        let walk = WalkDir::new(project.path(Project::FOLDER)).follow_links(true).max_depth(DEPTH_BESIDE);
        let walk = walk.sort_by_file_name().into_iter();
        let walk =
            walk.filter_entry(|entry| entry.depth() == 0 || !(belongs_to_a_tool(entry) || is_known(entry)));
        let judge = |entry: Result<DirEntry, walkdir::Error>| {
            let path = entry.as_ref().map_or_else(|error| error.path(), |entry| Some(entry.path()))?;
            let file = path.strip_prefix(project.root()).ok()?.to_owned();
            if entry.is_err() {
                let name = lowercase_name(path);
                let meant = ["polic", "invariant", "cedar"].iter().any(|part| name.contains(part));
                let is_searched = in_use.contains(&path);
                return broken_link(path, file).filter(|_| meant && !is_searched);
            }
            let (problem, fix) = if is_misnamed_config(&file) && !project.path(Project::GATE_CONFIG).exists()
            {
                ("is not read".to_owned(), format!("the settings are in {}", Project::GATE_CONFIG))
            } else if self.is_stray_policy(path) {
                let (policies, invariants) = (Project::POLICIES, Project::INVARIANTS);
                (
                    format!("is not loaded, because it is outside {policies} and {invariants}"),
                    "move it into one of them, with a name that ends in `.cedar`; or, if it is not meant to \
                     count, move it out of .animus"
                        .to_owned(),
                )
            } else {
                return None;
            };
            Some(Overlooked { file, problem, fix })
        };
        walk.filter_map(judge).collect()
    }

    fn is_stray_policy(&self, path: &Path) -> bool {
        let is_loaded = |path: &Path| path.canonicalize().is_ok_and(|real| self.loaded.contains(&real));
        let is_backup = || original_of_backup(path).is_some_and(|original| is_loaded(&original));
        !path.is_dir()
            && !is_loaded(path)
            && (is_named_as_policy(path) || opens_as_policy(path))
            && !is_backup()
    }
}

fn is_cedar(path: &Path) -> bool {
    files::has_extension(path, &["cedar"])
}

fn lowercase_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// What git, editors, file managers, Kubernetes volumes and `policy apply` keep for themselves.
fn belongs_to_a_tool(entry: &DirEntry) -> bool {
    let name = lowercase_name(entry.path());
    [".git", ".hg", ".svn", ".jj", Project::FOLDER].contains(&name.as_str())
        || ["..", "._", ".#", ".apply-"].iter().any(|start| name.starts_with(start))
        || [".swp", ".swo", "~", "#", ":zone.identifier"].iter().any(|end| name.ends_with(end))
}

fn original_of_backup(path: &Path) -> Option<PathBuf> {
    files::has_extension(path, &["bak", "orig"]).then(|| path.with_extension(""))
}

/// `x.cedar.txt` and `x.ceder`. A YAML file is a file of tests, whatever else its name says.
fn is_named_as_policy(path: &Path) -> bool {
    let name = lowercase_name(path);
    let mut extensions = name.split('.').skip(1);
    !files::has_extension(path, &["yaml", "yml"])
        && extensions.any(|extension| strsim::osa_distance(extension.trim(), "cedar") <= 1)
}

fn is_misnamed_config(file: &Path) -> bool {
    file.parent() == Some(Path::new(Project::FOLDER))
        && ["gate.yml", "gate.yaml", "gate.yaml.txt", "gate.json"].contains(&lowercase_name(file).as_str())
}

/// Whether the first thing after the comments is an annotation, `permit (` or `forbid (`.
fn opens_as_policy(path: &Path) -> bool {
    let mut bytes = Vec::new();
    if !path.is_file()
        || File::open(path).and_then(|file| file.take(OPENING).read_to_end(&mut bytes)).is_err()
    {
        return false;
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let code: String = text.lines().map(str::trim).filter(|line| !line.starts_with("//")).collect();
    let Some((word, rest)) = code.split_once('(') else { return false };
    let is_annotation = word.strip_prefix('@').is_some_and(|name| name.chars().all(char::is_alphanumeric));
    (["permit", "forbid"].contains(&word.trim()) && rest.trim_start().starts_with("principal"))
        || (is_annotation && rest.contains("principal"))
}

fn broken_link(path: &Path, file: PathBuf) -> Option<Overlooked> {
    let target = path.read_link().ok().filter(|_| !path.exists())?;
    Some(Overlooked {
        file,
        problem: format!("is a link to {}, which does not exist", target.display()),
        fix: "fix the link, or remove it".to_owned(),
    })
}

impl fmt::Display for Overlooked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} ({})", self.file.display(), self.problem, self.fix)
    }
}
