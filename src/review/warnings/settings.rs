//! Settings that are valid, and do not do what they seem to.

use crate::model::config::{GateConfig, Project};

/// Each quotes the upstream, the setting and its value, which leads to the line.
pub fn misleading(config: &GateConfig, project: &Project) -> Vec<String> {
    let mut warnings = Vec::new();
    for (name, upstream) in &config.upstreams {
        let mut warn = |setting: &str, value: &str, why: &str| {
            warnings.push(format!("upstream `{name}`: `{setting}` has `{value}`, {why}"))
        };
        for known in upstream
            .destinations
            .iter()
            .flat_map(|it| &it.known)
            .filter(|it| it.contains("://") && it.contains('*'))
        {
            warn(
                "known",
                known,
                "in which `*` is only a letter; for every URL of a host, write the host alone",
            );
        }
        for base in upstream
            .paths
            .iter()
            .flat_map(|it| it.base.iter().chain(&it.other_bases))
            .filter(|it| it.starts_with('~'))
        {
            warn("paths", base, "in which `~` is a folder of that name in the project; write the whole path");
        }
        let command = upstream.program().map(|program| &program.command);
        if let Some(command) = command.filter(|it| it.contains(' ') && !project.path(it).exists()) {
            warn("command", command, "which is taken as one program's name; put the rest in `args`");
        }
    }
    warnings
}
