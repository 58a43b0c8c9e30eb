//! What upstreams offer, as actions of the catalog.

mod defaults;
mod misnamed;
pub(super) mod parts;
pub(super) mod results;
mod routing;
mod uri;

use std::sync::{Arc, OnceLock};

use jsonschema::Validator;
use serde_json::Value;

use super::cedar_type::CedarType;
use super::json_type::{JsonType, Kind};
use super::lock::{Definition, Prompt, ServerPin, Tools, Unparsed};
use super::{Access, Action, ActionMemory, Catalog, Hints, Offer, UPSTREAM_GROUP, lazy, validator};
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::json::Object;
use crate::base::newtypes::clip;
use crate::model::config::Project;
use crate::model::config::upstream::{Served, Upstream, UpstreamName};
use crate::model::records::ActionName;
use defaults::Defaults;
pub use parts::remote_path;
pub use routing::{OWN_SCHEME, Server, VIEW_SCHEME};
pub use uri::ResourceUri;

/// The first word of every built-in action.
const OWN_NAME: &str = "animus";

/// A tool, or anything else of an upstream's that is called like one.
pub struct UpstreamTool {
    pub offer: Offer,
    pub server: UpstreamName,
    pub upstream: Arc<Upstream>,
    /// The server's own name for a tool or a prompt.
    pub name: String,
    pub pin: Definition<Unparsed>,
    pub prompt: Option<Prompt>,
    parsed: OnceLock<Result<(Definition, JsonType)>>,
    validator: OnceLock<Result<Validator>>,
    guards: OnceLock<Result<()>>,
}

impl UpstreamTool {
    pub fn definition(&self) -> Result<&Definition> {
        self.parsed().map(|(definition, _)| definition)
    }

    /// Whether a connection that was made for the one will do for the other.
    pub fn is_same_as(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
            || ((self.offer, &self.server, &self.name) == (other.offer, &other.server, &other.name)
                && (&self.upstream, &self.prompt) == (&other.upstream, &other.prompt)
                && self.definition().ok() == other.definition().ok())
    }

    /// What clients call a tool or a prompt.
    pub fn served_name(&self) -> String {
        self.upstream.action_name(&self.server, &self.name)
    }

    /// The arguments, without the nulls that the pinned schema forbids, if it allows the rest.
    pub fn check(&self, arguments: Object) -> Result<Value> {
        let (definition, json_type) = self.parsed()?;
        let compiled = self.validator.get_or_init(|| validator::compile(&definition.input_schema));
        let compiled = compiled.as_ref().map_err(|error| self.unusable(error))?;
        let mut arguments = arguments.into();
        json_type.conform(&mut arguments)?;
        validator::check(compiled, &arguments)?;
        Ok(arguments)
    }

    /// Adds the defaults that the upstream is sent: those of declared paths, and those that
    /// `fill_defaults` names.
    pub fn add_sent_defaults(&self, arguments: &mut Value) -> Result<()> {
        let paths = self.upstream.paths.iter().flat_map(|paths| &paths.arguments).map(|name| &**name);
        let filled = self.upstream.fill_defaults.iter().filter_map(|name| defaults::below(name, &self.name));
        let json_type = self.json_type()?;
        let mut defaults = Defaults::default();
        // A default that is filled in may be an object with a path in it, so paths come last.
        filled.chain(paths).try_for_each(|name| defaults.add(json_type, arguments, name))
    }

    /// Checked arguments as policies see them.
    pub fn input(&self, arguments: &Value) -> Result<Value> {
        let mut input = arguments.clone();
        Defaults::default().show_all(self.json_type()?, &mut input).map(|()| input)
    }

    /// Fails while a setting that guards its upstream's arguments is misspelt.
    pub fn check_guards(&self, catalog: &Catalog) -> Result<()> {
        self.guards.get_or_init(|| catalog.check_guards(&self.server)).clone()
    }

    fn json_type(&self) -> Result<&JsonType> {
        self.parsed().map(|(_, json_type)| json_type)
    }

    fn parsed(&self) -> Result<&(Definition, JsonType)> {
        let parse = || {
            let definition = self.pin.parsed()?;
            let json_type = JsonType::of(&definition.input_schema);
            Ok((definition, json_type))
        };
        self.parsed.get_or_init(parse).as_ref().map_err(|error| self.unusable(error))
    }

    fn unusable(&self, error: &Error) -> Error {
        error
            .clone()
            .with_code(ErrorCode::Unavailable)
            .within(format_args!("the pinned schema of `{}`", self.name))
    }

    fn action(self: &Arc<Self>, name: ActionName) -> Action {
        let reads = match self.offer {
            Offer::Tool => self.upstream.read.contains(&self.name),
            // The answer is the user's data, and goes to the upstream.
            Offer::Elicitation => false,
            _ => true,
        };
        let access = if reads { Access::Read } else { Access::Write };
        let (input, output, cedar_type) = (Arc::clone(self), Arc::clone(self), Arc::clone(self));
        Action {
            name,
            description: self.pin.description.clone().unwrap_or_default(),
            groups: [&self.server, access.group(), UPSTREAM_GROUP]
                .into_iter()
                .chain(self.is_undeclared().then_some(results::UNDECLARED_GROUP))
                .map(str::to_owned)
                .collect(),
            access,
            resources: results::resources(&self.upstream),
            // Clients skip their own confirmation on these, so only the config can make a tool look safe.
            hints: Hints {
                destructive: !reads,
                idempotent: reads,
                open_world: self.pin.hint("openWorldHint").unwrap_or(true),
            },
            offer: Some(self.offer),
            takes_paths: self.offer.has_uri() || (self.offer.is_pinned() && self.upstream.paths.is_some()),
            takes_destinations: self.upstream.destinations.is_some(),
            item_type: (!self.upstream.each.is_empty()).then(|| {
                let tool = Arc::clone(self);
                lazy(move || CedarType::of_items(&tool.lists(), &tool.server))
            }),
            record_type: None,
            memory: ActionMemory::default(),
            declaration: None,
            input_schema: lazy(move || {
                let mut schema = input.definition().map(|pin| pin.input_schema.clone()).unwrap_or_default();
                // Some clients refuse a whole list of tools if one schema is not an object's.
                schema.entry("type").or_insert_with(|| "object".into());
                schema
            }),
            output_schema: lazy(move || {
                let mut schema = output.definition().ok()?.output_schema.clone();
                schema.iter_mut().filter(|_| output.is_filtered()).for_each(results::allow_removals);
                schema
                    .filter(|schema| schema.get("type").is_some_and(|kind| kind == "object"))
                    .filter(validator::clients_can_compile)
            }),
            input_type: lazy(move || match cedar_type.parsed() {
                Ok((_, json_type)) => CedarType::of_upstream(json_type, &cedar_type.server),
                Err(_) => CedarType::Opaque("its pinned schema cannot be read"),
            }),
        }
    }
}

impl Action {
    /// Some of an upstream tool's arguments, as policies would see them in a real call. Required
    /// ones may be missing. A built-in action's are given back without their nulls.
    pub fn partial_input(&self, mut given: Object) -> Result<Object> {
        if self.declaration.is_some() {
            given.retain(|_, value| !value.is_null());
            return Ok(given);
        }
        if let Some(uri) = given.get("uri").and_then(Value::as_str).filter(|_| self.has_uri()) {
            given.extend(ResourceUri::parse(uri)?.input());
        }
        let mut json_type = JsonType::of(&self.input_schema);
        if let Kind::Object { members, open } = &mut json_type.kind {
            members.iter_mut().for_each(|member| member.required &= given.contains_key(&member.name));
            // The caller has the better message for an unknown name.
            *open = true;
        }
        let mut input = given.into();
        json_type.conform(&mut input)?;
        Defaults::default().show_all(&json_type, &mut input)?;
        crate::base::json::object(input, "the arguments")
    }
}

impl Catalog {
    pub(super) fn add_upstream(
        &mut self,
        server: &UpstreamName,
        upstream: &Arc<Upstream>,
        (tools, pin): (Tools<Unparsed>, ServerPin),
    ) -> Result<()> {
        let in_config =
            |error: Error| error.within(format_args!("{}: upstream `{server}`", Project::GATE_CONFIG));
        self.check_free(server).map_err(in_config)?;
        let mut offered = Vec::new();
        for offer in Offer::switched_on(upstream) {
            offered.push((offer, String::new(), offer.definition()?, None));
        }
        for (name, prompt) in pin.prompts.iter().filter(|_| upstream.serves(Served::Prompts)) {
            offered.push((Offer::Prompt, name.clone(), prompt.definition()?, Some(prompt.clone())));
        }
        let tools = tools.into_iter().filter(|_| upstream.serves(Served::Tools));
        offered.extend(tools.map(|(name, pin)| (Offer::Tool, name, pin, None)));

        self.servers.push(Server { name: server.clone(), settings: Arc::clone(upstream), pin });
        for (offer, name, pin, prompt) in offered {
            let action = self.name_for(server, upstream, offer, &name).map_err(in_config)?;
            let tool = Arc::new(UpstreamTool {
                offer,
                server: server.clone(),
                upstream: Arc::clone(upstream),
                name,
                pin,
                prompt,
                parsed: OnceLock::new(),
                validator: OnceLock::new(),
                guards: OnceLock::new(),
            });
            self.upstream_places.insert(action.to_string(), self.upstream.len());
            self.upstream.push(tool.action(action.clone()));
            self.tools.insert(action, tool);
        }
        self.add_record_actions(server, upstream).map_err(in_config)
    }

    /// The action that something of an upstream's would be, unless its name is unfit or taken.
    pub fn name_for(
        &self,
        server: &UpstreamName,
        upstream: &Upstream,
        offer: Offer,
        own: &str,
    ) -> Result<ActionName> {
        let served = match upstream.rename.get(own) {
            Some(name) if offer == Offer::Tool => name.clone(),
            None if offer == Offer::Tool => upstream.action_name(server, &own.replace([' ', ':'], "_")),
            _ => upstream.action_name(server, own),
        };
        let (noun, marks) = if offer == Offer::Prompt { ("prompt", "_-./: ") } else { ("tool", "_-./") };
        let fit = |letter: char| letter.is_ascii_alphanumeric() || marks.contains(letter);
        if offer.is_pinned() && (own.is_empty() || served.len() > 128 || !served.chars().all(fit)) {
            return Err(Error::invalid(format!(
                "{:?} cannot be a {noun}'s name: use up to 128 letters, digits, `_`, `-`, `.` and `/`",
                clip(&served, 160)
            )));
        }
        if offer == Offer::Prompt && self.prompts().any(|(_, other)| other.served_name() == served) {
            return Err(Error::invalid(format!("the name `{served}` is taken by another prompt")));
        }
        let name = if offer == Offer::Tool { served } else { offer.action(server) + own };
        self.check_free(&name)?;
        name.parse()
    }

    pub fn prompts(&self) -> impl Iterator<Item = (&Action, &Arc<UpstreamTool>)> {
        let prompts = self.upstream.iter().filter(|action| action.offer == Some(Offer::Prompt));
        prompts.filter_map(|action| Some((action, self.upstream_tool(action)?)))
    }

    /// Actions and groups share one set of names in Cedar.
    pub fn check_free(&self, name: &str) -> Result<()> {
        let own = name.strip_prefix(OWN_NAME).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let taken = own
            || name == UPSTREAM_GROUP
            || self.servers.iter().any(|server| *server.name == *name)
            || self.builtin.iter().any(|action| action.is_in(name))
            || self.find(name).is_some();
        if taken {
            return Err(Error::invalid(format!("the name `{name}` is taken by another action or group")));
        }
        Ok(())
    }
}

/// A catalog whose only action is an upstream's tool with this input schema.
#[cfg(any(test, fuzzing))]
pub fn with_one_tool(input_schema: &Value) -> Result<Catalog> {
    let upstream = crate::base::json::typed(serde_json::json!({"command": "server", "shared": true}))?;
    let pin = Definition::bare(None, input_schema)?;
    let mut catalog = Catalog::new(&[], &crate::model::config::GateConfig::default(), None)?;
    catalog.add_upstream(
        &"server".parse()?,
        &upstream,
        ([("tool".to_owned(), pin)].into(), ServerPin::default()),
    )?;
    Ok(catalog)
}
