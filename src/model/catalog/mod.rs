//! Plain data on every action: its name, groups, resource types and schemas.

mod arguments;
mod cedar_schema;
pub mod cedar_type;
pub mod client;
pub mod client_action;
mod combine;
mod conform;
mod declaration;
pub mod further;
mod json_schema;
mod json_type;
pub mod lock;
mod offer;
mod site;
#[cfg(test)]
mod tests;
mod upstream;
pub mod validator;

use std::collections::BTreeSet;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use schemars::JsonSchema;

pub use cedar_schema::{SchemaText, quote};
pub use conform::looks_like;
pub use declaration::{Access, Audience, Declaration, Gap, Hints, Switch};
pub use offer::Offer;
pub use site::{ActionMemory, Counter};
pub use upstream::results::{RESULT_GROUP, UNDECLARED_GROUP, record_action};
#[cfg(any(test, fuzzing))]
pub use upstream::with_one_tool;
pub use upstream::{OWN_SCHEME, ResourceUri, Server, UpstreamTool, VIEW_SCHEME, remote_path};

use crate::base::error::Result;
use crate::base::json::Object;
use crate::model::config::GateConfig;
use crate::model::config::upstream::UpstreamName;
use crate::model::identity::Caller;
use crate::model::identity::TenantId;
use crate::model::records::ActionName;
use crate::model::records::access::{Facts, Resource, ResourceType};
use cedar_type::CedarType;
use client_action::ClientAction;
use lock::Lock;
use site::Site;

/// Schemas are made on first use: a command line needs one action's, not a hundred.
pub type Lazy<T> = LazyLock<T, Box<dyn FnOnce() -> T + Send>>;

pub fn lazy<T>(make: impl FnOnce() -> T + Send + 'static) -> Lazy<T> {
    LazyLock::new(Box::new(make))
}

/// The group of every action that this binary implements.
pub const BUILTIN_GROUP: &str = "builtin";
/// The group of every tool of every upstream server.
pub const UPSTREAM_GROUP: &str = "upstream-tool";

pub struct Action {
    pub name: ActionName,
    pub description: String,
    /// Every action group that it is in. The first is its family.
    pub groups: Vec<String>,
    pub access: Access,
    pub resources: &'static [ResourceType],
    pub hints: Hints,
    /// None for a built-in action.
    pub offer: Option<Offer>,
    /// Whether its context can hold `path`.
    pub takes_paths: bool,
    /// The same for `destination`.
    pub takes_destinations: bool,
    item_type: Option<Lazy<Option<CedarType>>>,
    /// The type of `context.record`, if it decides a record in a result.
    pub record_type: Option<Arc<CedarType>>,
    pub memory: ActionMemory,
    /// None for an upstream's tool.
    pub declaration: Option<Declaration>,
    /// The schema that clients see, with aliases.
    pub input_schema: Lazy<Object>,
    pub output_schema: Lazy<Option<Object>>,
    /// The type of `context.input`.
    pub input_type: Lazy<CedarType>,
}

impl Action {
    pub fn builtin<Input: JsonSchema, Output: JsonSchema>(
        declaration: Declaration,
        access: Access,
        resources: &'static [ResourceType],
    ) -> Result<Self> {
        // No permit of another group may come to cover a client's own tools.
        let (groups, of_client) = match declaration.audience {
            Audience::Client(action) => (vec![client_action::GROUP], Some(action)),
            audience => (vec![declaration.family(), access.group(), audience.group(), BUILTIN_GROUP], None),
        };
        // As plain pointers they name no type, so the closures below outlive `Input` and `Output`.
        let input: fn(&Declaration) -> Object = json_schema::input::<Input>;
        let output: fn() -> Object = json_schema::envelope::<Output>;
        let parsed: fn() -> Object = json_schema::parsed::<Input>;
        Ok(Self {
            name: declaration.name.parse()?,
            description: declaration.about.to_owned(),
            groups: groups.into_iter().map(str::to_owned).collect(),
            access,
            resources,
            hints: Hints {
                idempotent: declaration.hints.idempotent || access == Access::Read,
                ..declaration.hints
            },
            offer: None,
            takes_paths: matches!(of_client, Some(ClientAction::Read | ClientAction::Write)),
            takes_destinations: matches!(of_client, Some(ClientAction::Fetch | ClientAction::Connect)),
            item_type: None,
            record_type: None,
            memory: ActionMemory::default(),
            declaration: Some(declaration),
            input_schema: lazy(move || input(&declaration)),
            output_schema: lazy(move || Some(output())),
            input_type: lazy(move || CedarType::of_builtin(&parsed())),
        })
    }

    /// The type of `context.item`, if its context can hold one.
    pub fn item_type(&self) -> Option<&CedarType> {
        self.item_type.as_ref().and_then(|item_type| item_type.as_ref())
    }

    /// The attributes of `context` that differ between the requests of one call.
    pub fn parts(&self) -> impl Iterator<Item = &'static str> + use<> {
        let parts = [
            ("path", self.takes_paths),
            ("destination", self.takes_destinations),
            ("item", self.item_type().is_some()),
            ("command", self.of_client() == Some(ClientAction::Shell)),
            ("record", self.record_type.is_some()),
            ("field", self.record_type.is_some()),
        ];
        parts.into_iter().filter_map(|(name, is_taken)| is_taken.then_some(name))
    }

    pub fn family(&self) -> &str {
        self.groups.first().map_or("", String::as_str)
    }

    /// The type of its resource in a call by the operator, or by an actor.
    pub fn resource_type(&self, is_operators: bool) -> ResourceType {
        match self.resources {
            [only] => *only,
            [of_actors, _] if !is_operators => *of_actors,
            _ => ResourceType::Project,
        }
    }

    /// The resource of a call that names no record.
    pub fn scope_of(&self, caller: &Caller) -> Resource {
        match (self.resource_type(false), caller.account()) {
            (ResourceType::SharedUpstream, _) => {
                Resource { id: self.family().to_owned(), facts: Facts::SharedUpstream }
            }
            (ResourceType::Tenant, Some(account)) => Resource::tenant(account.tenant_id.clone()),
            _ => Resource::scope_of(caller),
        }
    }

    /// Whether `action in Action::"<name>"` holds.
    pub fn is_in(&self, name: &str) -> bool {
        *self.name == *name || self.groups.iter().any(|group| group == name)
    }

    /// Whether every call must have this argument, under its own name or an alias.
    pub fn requires(&self, argument: &str) -> bool {
        json_schema::requires(&self.input_schema, argument)
    }

    /// Whether clients can call it as a tool. Resources and prompts are actions but not tools.
    pub fn is_tool(&self) -> bool {
        self.declaration.map_or(self.offer == Some(Offer::Tool), |declaration| declaration.is_tool)
    }

    /// The arguments of an upstream's tool that are also in `context.times`.
    pub fn times(&self) -> impl Iterator<Item = &str> {
        let properties = self.offer.and_then(|_| self.input_schema.get("properties")?.as_object());
        let is_time = |schema: &serde_json::Value| {
            let forms = ["anyOf", "oneOf"].into_iter().filter_map(|it| schema[it].as_array()).flatten();
            forms.chain([schema]).any(|form| form["format"] == "date-time")
        };
        properties.into_iter().flatten().filter(move |(_, schema)| is_time(schema)).map(|(name, _)| &**name)
    }

    pub fn has_uri(&self) -> bool {
        self.offer.is_some_and(Offer::has_uri)
    }
}

pub struct Catalog {
    builtin: &'static [Action],
    /// Copies of those with the site's groups, labels and counters, if it has any.
    adapted: Option<Vec<Action>>,
    site: Site,
    upstream: Vec<Action>,
    /// Where each of those is.
    upstream_places: HashMap<String, usize>,
    servers: Vec<Server>,
    tools: HashMap<ActionName, Arc<UpstreamTool>>,
}

impl Catalog {
    /// The built-in actions, and the pinned tools of the configured upstreams.
    pub fn new(builtin: &'static [Action], config: &GateConfig, lock: Option<&str>) -> Result<Self> {
        let mut catalog = Self {
            builtin,
            adapted: None,
            site: Site::of(config),
            upstream: Vec::new(),
            upstream_places: HashMap::new(),
            servers: Vec::new(),
            tools: HashMap::new(),
        };
        if !config.upstreams.is_empty() {
            let mut lock = Lock::parse(lock)?;
            for (name, upstream) in &config.upstreams {
                let tools = lock.upstreams.remove(name).unwrap_or_default();
                catalog.add_upstream(
                    name,
                    upstream,
                    (tools, lock.servers.remove(name).unwrap_or_default()),
                )?;
            }
        }
        catalog.adapt_to_site()?;
        Ok(catalog)
    }

    /// What is known of an action that is an upstream's tool.
    pub fn upstream_tool(&self, action: &Action) -> Option<&Arc<UpstreamTool>> {
        self.tools.get(&action.name)
    }

    /// The upstreams that only some tenants have.
    pub fn limited_upstreams(&self) -> impl Iterator<Item = (&UpstreamName, &BTreeSet<TenantId>)> {
        self.servers.iter().filter_map(|server| Some((&server.name, server.settings.tenants.as_ref()?)))
    }

    /// Leaves out the upstreams' actions that fail the test.
    pub fn retain(&mut self, is_kept: impl Fn(&Action) -> bool) {
        self.upstream.retain(is_kept);
        self.upstream_places =
            self.upstream.iter().enumerate().map(|(place, it)| (it.name.to_string(), place)).collect();
    }

    pub fn has_builtin_tools(&self) -> bool {
        self.site.has_builtin_tools
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        let exists = |action: &&Action| {
            action.declaration.and_then(|it| it.needs).is_none_or(|switch| match switch {
                Switch::TenantAudit => self.site.has_tenant_audit,
                Switch::TenantRules => self.site.has_tenant_rules,
            })
        };
        self.adapted.as_deref().unwrap_or(self.builtin).iter().filter(exists).chain(&self.upstream)
    }

    pub fn find(&self, name: &str) -> Option<&Action> {
        let upstream = self.upstream_places.get(name).and_then(|place| self.upstream.get(*place));
        let mut builtin = self.actions().take_while(|action| action.declaration.is_some());
        upstream.or_else(|| builtin.find(|action| *action.name == *name))
    }
}
