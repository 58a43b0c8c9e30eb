//! Keeps git working beside files that it cannot read.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// What git prints in this folder, as the fields that `-z` separates. Nothing if git fails or is absent.
pub fn ask(folder: &Path, arguments: &[&str]) -> Vec<OsString> {
    let output = Command::new("git").args(arguments).current_dir(folder).stdin(Stdio::null()).output();
    let printed = output.ok().filter(|output| output.status.success()).map(|output| output.stdout);
    let printed = printed.unwrap_or_default();
    let fields = printed.split(|byte| *byte == 0).filter(|field| !field.is_empty());
    fields.map(|field| OsStr::from_bytes(field).to_owned()).collect()
}

/// The person's own global list, which this one replaces, and each hidden file within its repository.
pub(super) fn ignore_list(hidden: &BTreeSet<PathBuf>) -> String {
    let configured = ask("/".as_ref(), &["config", "-z", "--path", "core.excludesFile"]).pop();
    let own = configured.map(PathBuf::from).or_else(|| Some(super::home().ok()?.join(".config/git/ignore")));
    let mut list = own.and_then(|file| std::fs::read_to_string(file).ok()).unwrap_or_default();
    for path in hidden {
        let Some(root) = path.ancestors().skip(1).find(|folder| folder.join(".git").exists()) else {
            continue;
        };
        list += "\n/";
        for letter in path.strip_prefix(root).unwrap_or(path).to_string_lossy().chars() {
            list.extend(r"\*?[ ".contains(letter).then_some('\\'));
            list.push(if letter.is_control() { '?' } else { letter });
        }
    }
    list
}

/// With these, git ignores the listed files, and compares tracked ones by their size and time alone.
pub(super) fn passing_over_hidden_files(list: &Path) -> Vec<(OsString, OsString)> {
    let settings = [
        ("core.excludesFile", list.as_os_str()),
        ("core.checkStat", "minimal".as_ref()),
        ("core.trustctime", "false".as_ref()),
    ];
    let mut variables = vec![("GIT_CONFIG_COUNT".into(), settings.len().to_string().into())];
    for (number, (key, value)) in settings.into_iter().enumerate() {
        variables.push((format!("GIT_CONFIG_KEY_{number}").into(), key.into()));
        variables.push((format!("GIT_CONFIG_VALUE_{number}").into(), value.to_owned()));
    }
    variables
}
