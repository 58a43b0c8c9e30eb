//! Ids and texts in a form that no request has, so that comparing with them never matches.

use cedar_policy_core::ast::{BinaryOp, EntityUID, Literal};
use percent_encoding::percent_decode_str;

use super::site_policy::{SiteFacts, SitePolicy, is_for_operator};
use crate::base::spelling::suggestion;
use crate::model::catalog::{Action, ResourceUri};
use crate::model::identity::Account;
use crate::model::records::access::ResourceType;
use crate::model::records::subject::{Kind, SubjectId};
use crate::policy::Problem;

/// Text that an attribute, or a member of it, is compared with.
enum Text {
    Whole(String),
    /// A `like` pattern, with its `*`s.
    Pattern(String),
}

pub fn warnings(policy: &SitePolicy<'_>, site: &SiteFacts<'_>) -> Vec<Problem> {
    let mut problems = Vec::new();
    for uid in policy.policy.entity_literals() {
        if let Some(help) = entity(policy, site, uid.type_name().basename(), uid.id().unescaped()) {
            let message = format!("`{uid}` can match nothing");
            problems.push(policy.problem(policy.place_of_text(uid.id().unescaped()), message, help));
        }
    }
    let mut texts =
        Vec::from_iter(policy.patterns().map(|(attribute, pattern)| (attribute, Text::Pattern(pattern))));
    for (chain, op, literal) in policy.compared_literals() {
        match literal {
            Literal::String(text) => texts.push((chain, Text::Whole(text.to_string()))),
            Literal::EntityUID(uid) if let Some(help) = wrong_operator(site, &chain, op, uid) => {
                let message = format!("`{uid}` can match nothing here");
                problems.push(policy.problem(policy.place_of_text(uid.eid().as_ref()), message, help));
            }
            _ => {}
        }
    }
    for (attribute, text) in texts {
        if let Some(help) = compared_text(policy, site, &attribute, &text) {
            let (Text::Whole(written) | Text::Pattern(written)) = &text;
            let message = format!("{written:?} can match nothing in `{attribute}`");
            problems.push(policy.problem(policy.place_of_text(written), message, help));
        }
    }
    problems
}

fn entity(policy: &SitePolicy<'_>, site: &SiteFacts<'_>, type_name: &str, id: &str) -> Option<String> {
    match type_name {
        "Operator" => (id != "operator").then(|| "write `Operator::\"operator\"`".to_owned()),
        "Project" => (id != "project").then(|| "write `Project::\"project\"`".to_owned()),
        "Account" if id == "operator" => (!policy.reads("context.approval.by")).then(|| {
            "write `principal is Operator`; this id stands for the operator only in `context.approval.by`"
                .to_owned()
        }),
        "Account" | "Tenant" if id == "*" || id.ends_with("/*") => {
            let tenant = id.strip_suffix("/*").map(|tenant| format!("in Tenant::{tenant:?}"));
            Some(format!(
                "ids have no wildcards: write `principal {}`",
                tenant.as_deref().unwrap_or("is Account")
            ))
        }
        "Account" | "Partition" => account(type_name, id),
        "Subject" => subject(policy, site, id),
        "SharedUpstream" => {
            let shared =
                site.catalog.actions().filter(|action| action.resources == [ResourceType::SharedUpstream]);
            let shared: Vec<_> = shared.map(Action::family).collect();
            (!shared.contains(&id)).then(|| {
                format!("no pinned upstream with `shared: true` has this name{}", suggestion(id, shared))
            })
        }
        _ => None,
    }
}

/// A part of an id as the gateway writes it.
fn escaped(part: &str) -> String {
    Account::escape(&percent_decode_str(part).decode_utf8_lossy())
}

fn account(type_name: &str, id: &str) -> Option<String> {
    let Some((tenant, user)) = id.split_once('/') else {
        let user = escaped(id);
        return Some(format!(
            "the id is the tenant, `/` and the user: write `{type_name}::\"TENANT/{user}\"`, or \
             `{type_name}::\"/{user}\"` for a user with no tenant"
        ));
    };
    if user.is_empty() {
        return Some(format!(
            "the id has no user; for a whole tenant, write `principal in Tenant::{tenant:?}`"
        ));
    }
    let right = format!("{}/{}", escaped(tenant), escaped(user));
    (right != id).then(|| {
        format!("within a tenant or user, `/` is %2F and `%` is %25: write `{type_name}::{right:?}`")
    })
}

fn subject(policy: &SitePolicy<'_>, site: &SiteFacts<'_>, id: &str) -> Option<String> {
    let (owner, own) = id.rsplit_once('/').unwrap_or_default();
    let (owner, own) = match owner.matches('/').count() {
        // Only the operator's subjects have no owner.
        _ if !id.contains('/') && id.contains(':') && is_for_operator(policy.policy) != Some(false) => {
            (String::new(), id)
        }
        _ if !id.contains('/') => ("TENANT/USER/".to_owned(), id),
        0 => (format!("TENANT/{owner}/"), own),
        _ => (format!("{owner}/"), own),
    };
    let right = format!("{owner}{}", full_subject_id(site, own).as_deref().unwrap_or(own));
    (right != id)
        .then(|| format!("the id is the owner and the subject's full id: write `Subject::{right:?}`"))
}

/// The kind and number of `TASK-2`.
fn numbered(native: &str) -> Option<(Kind, i64)> {
    let (kind, number) = native.rsplit_once('-')?;
    Some((kind.parse().ok()?, number.parse().ok()?))
}

/// The id as the gateway gives it to policies. A backend's own ids are taken as they are.
fn full_subject_id(site: &SiteFacts<'_>, id: &str) -> Option<String> {
    let (kind, native): (Kind, _) = match id.split_once(':') {
        Some((kind, native)) => (kind.parse().ok()?, native),
        None => (numbered(id).map(|(kind, _)| kind).unwrap_or_default(), id),
    };
    Some(match numbered(native) {
        Some((named, number)) if named == kind && !site.config.subject_backends.contains_key(&kind) => {
            SubjectId::numbered(&kind, number).to_string()
        }
        _ => format!("{kind}:{native}"),
    })
}

fn compared_text(
    policy: &SitePolicy<'_>,
    site: &SiteFacts<'_>,
    attribute: &str,
    text: &Text,
) -> Option<String> {
    let (Text::Whole(written) | Text::Pattern(written)) = text;
    let argument = attribute.strip_prefix("context.input.").map(|name| [name.to_owned()]);
    let takes_it =
        |action: &&Action| argument.as_ref().is_some_and(|name| action.input_type.at(name).is_some());
    let takers: Vec<_> = policy.actions(site.catalog).filter(takes_it).collect();
    let write = |why: &str, right: &str| (right != written).then(|| format!("{why}: write {right:?}"));
    if attribute == "context.input.uri" && takers.iter().any(|action| action.has_uri()) {
        let why = "a policy sees a resource's URI decoded, and without its query, its fragment or a last `/`";
        // In these the `*` stands for more than the one step that parsing would make of it.
        let is_open = matches!(text, Text::Pattern(_)) && written.split("//").next()?.contains('*');
        let is_any_file = written == "file://*";
        return write(why, ResourceUri::parse(written).ok()?.seen()).filter(|_| !is_open && !is_any_file);
    }
    // An upstream's or a client's argument of the same name can hold anything.
    if takers.iter().any(|action| action.declaration.is_none() || action.of_client().is_some()) {
        return None;
    }
    match attribute {
        "resource.kind" | "context.input.kind" => {
            write("kinds are in lower case", written.to_lowercase().trim())
        }
        "resource.labels" | "context.input.labels" => {
            write("labels have no spaces around them", written.trim())
        }
        "context.input.id" | "context.input.subject_id" | "context.input.task_id" => {
            let of_subject =
                |action: &&Action| attribute != "context.input.id" || action.family() == "subject";
            // Where the id may be another record's too, only the look of it tells.
            let looks_so = written.starts_with(char::is_uppercase) && numbered(written).is_some();
            if !(takers.iter().all(of_subject) || takers.iter().any(of_subject) && looks_so) {
                return None;
            }
            let right = match text {
                Text::Whole(id) => full_subject_id(site, id)?,
                Text::Pattern(pattern) => full_subject_pattern(pattern)?,
            };
            write("a policy sees the full id, with its kind", &right)
        }
        "context.path.relative"
            if written.starts_with('/')
                && policy.actions(site.catalog).any(|it| it.takes_paths && it.of_client().is_some()) =>
        {
            None
        }
        "context.path.relative" => {
            let steps: Vec<_> = written.split('/').filter(|step| !["", "."].contains(step)).collect();
            write(
                "paths are relative to the base folder, with no `./` and no `/` at either end",
                &steps.join("/"),
            )
        }
        "context.path.name" | "context.path.segments" if written.contains('/') => {
            match written.trim_matches('/') {
                name if !name.contains('/') => write("a name holds no `/`", name),
                _ => Some("a name holds no `/`: compare `context.path.relative`".to_owned()),
            }
        }
        "context.destination.host" | "context.destination.domains" => {
            let in_ascii = url::Host::parse(written).ok().filter(|_| matches!(text, Text::Whole(_)));
            write(
                "hosts are in lower case and in ASCII",
                &in_ascii.map_or(written.to_lowercase(), |host| host.to_string()),
            )
        }
        "context.via.agent" | "context.via.agents" => written
            .contains(':')
            .then(|| "an agent's name holds no `:`; a scope is in `context.via.grant_scope`".to_owned()),
        "resource.tool" | "context.input.tool" | "context.history.tools"
            if matches!(text, Text::Whole(_)) =>
        {
            let tools = site.catalog.actions().map(|action| &*action.name);
            site.catalog
                .find(written)
                .is_none()
                .then(|| format!("no tool has this name{}", suggestion(written, tools)))
        }
        _ => None,
    }
}

/// None unless the pattern starts in a way that a full id cannot.
fn full_subject_pattern(pattern: &str) -> Option<String> {
    let start = pattern.split(['*', ':']).next()?;
    if !start.contains(char::is_uppercase) {
        return None;
    }
    let rest = pattern.strip_prefix(start)?;
    Some(if rest.starts_with(':') {
        format!("{}{rest}", start.to_lowercase())
    } else {
        format!("*:{pattern}")
    })
}

fn wrong_operator(site: &SiteFacts<'_>, variable: &str, op: BinaryOp, uid: &EntityUID) -> Option<String> {
    match (variable, op == BinaryOp::In, uid.entity_type().to_string().as_str()) {
        ("action", false, "Action") if site.catalog.find(uid.eid().as_ref()).is_none() => {
            Some(format!("it is a group of actions: write `action in {uid}`"))
        }
        ("principal" | "resource.owner" | "context.approval.by", false, "Tenant") => {
            Some(format!("an account is in its tenant: write `{variable} in {uid}`"))
        }
        // A tenant can be the resource itself.
        ("resource", true, "Tenant") | ("resource", _, "Account") => {
            Some(format!("a record has an owner: write `resource has owner && resource.owner in {uid}`"))
        }
        _ => None,
    }
}
