//! What a proof of the policies does not cover.

use std::collections::BTreeSet;

use super::wording::list;
use crate::model::config::Project;
use crate::model::config::credential::CredentialSource;
use crate::model::config::upstream::{Tenancy, Upstream};
use crate::model::config::workflows::WorkflowConfig;
use crate::model::records::access::ResourceType;
use crate::policy::Rulebook;

const ALWAYS: [&str; 5] = [
    "Who the caller is. The host's flags, a token's claims and each record's stored owner are taken to be true.",
    "The gateway's own code, and anyone who can read the project's files or run `animus` as the operator.",
    "What a workflow's programs and agents do outside the gateway. What a workflow does later, such as \
     setting its subject's status, is decided as whoever started it.",
    "What policies cannot read: free-form JSON arguments, unfiltered results, and the text of records.",
    "Failures that no policy causes: a bad argument, an absent record, or a record in the wrong state.",
];

/// One or two sentences for each thing that is outside the proof of these rules. It needs no solver.
pub fn outside_the_proof(rules: &Rulebook, project: &Project) -> Vec<String> {
    let shared = shared_upstreams(rules);
    let apart = || rules.config.upstreams.iter().filter(|(_, upstream)| upstream.tenancy != Tenancy::Shared);
    let names = |wanted: fn(&Upstream) -> bool| {
        Vec::from_iter(apart().filter(|(_, each)| wanted(each)).map(|(name, _)| name))
    };
    let unconfined = Vec::from_iter(rules.config.unconfined_upstreams());
    let by_credential =
        names(|upstream| upstream.credential.as_ref().is_some_and(CredentialSource::names_the_owner));
    let backends = &rules.config.subject_backends;
    let configured = [
        (!shared.is_empty()).then(|| {
            format!(
                "The data of {}: all tenants share it, so it is outside the isolation proof.",
                list(&shared)
            )
        }),
        (!unconfined.is_empty()).then(|| {
            format!(
                "Whether the servers of {} keep to their own folders and leave the gateway's files alone. With \
                 `sandbox: off`, they are trusted to.",
                list(&unconfined)
            )
        }),
        (!by_credential.is_empty()).then(|| {
            format!("Whether the services behind {} give each credential only its owner's data.", list(&by_credential))
        }),
        (!rules.config.labels.is_empty()).then(|| {
            "Whether the labels cover all that a model reads. Text may reach it outside the gateway, or from \
             what another conversation stored."
                .to_owned()
        }),
        rules.config.upstreams.values().any(|upstream| upstream.destinations.is_some()).then(|| {
            "Whether `destinations` names every argument that says where data goes, and what a known \
             destination does with it."
                .to_owned()
        }),
        rules.config.facts.as_ref().map(|facts| {
let responders = if facts.names_responders() { ", and the `responders` among them decide who may approve" } else { "" };
format!("Whether the application's facts are true. They are trusted{responders}.")
}),
rules.catalog.has_records().then(|| "What a caller learns by searching for a hidden value. A filter does not stop that; a policy on the arguments does.".to_owned()),
rules.config.tenant_rules.then(|| "Tenants' own rules. They only forbid, so what is proved never to be allowed stays so, but they can deny what is proved to be allowed.".to_owned()),
(!backends.is_empty()).then(|| {
            format!("Whether the backends of {} state each subject's owner truly.", list(backends.keys()))
        }),
    ];
    let phases = WorkflowConfig::all(project).flat_map(|config| config.unconfined()).map(|name| {
        format!("Whether the {name} leaves the gateway's files alone. With `sandbox: off`, it is trusted to.")
    });
    configured.into_iter().flatten().chain(phases).chain(ALWAYS.map(str::to_owned)).collect()
}

/// The upstream servers whose data the gateway does not partition.
pub fn shared_upstreams(rules: &Rulebook) -> BTreeSet<String> {
    let shared = rules
        .catalog
        .actions()
        .filter(|action| action.offer.is_some() && action.resources.contains(&ResourceType::SharedUpstream));
    shared.map(|action| action.family().to_owned()).collect()
}
