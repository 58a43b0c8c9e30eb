//! Plain data on every action: its name, groups, resource types and schemas.

mod cedar_schema;
mod declaration;
mod json_schema;
pub mod shape;

use std::sync::LazyLock;

use schemars::JsonSchema;

pub use declaration::{Access, Audience, Declaration, Gap, Hints};

use crate::config::GateConfig;
use crate::error::Result;
use crate::json::Object;
use crate::records::question::{ActionName, ResourceType};
use shape::Shape;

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
    /// Whether its context can hold `path`.
    pub takes_paths: bool,
    /// None for an upstream's tool.
    pub declaration: Option<Declaration>,
    /// The schema that clients see, with aliases.
    pub input_schema: Lazy<Object>,
    pub output_schema: Lazy<Option<Object>>,
    /// The type of `context.input`.
    pub shape: Lazy<Shape>,
}

impl Action {
    pub fn builtin<Input: JsonSchema, Output: JsonSchema>(
        declaration: Declaration,
        resources: &'static [ResourceType],
    ) -> Result<Self> {
        let groups =
            [declaration.family(), declaration.access.group(), declaration.audience.group(), BUILTIN_GROUP];
        let (input, output, parsed): (fn(&Declaration) -> Object, fn() -> Object, fn() -> Object) =
            (json_schema::input::<Input>, json_schema::envelope::<Output>, json_schema::parsed::<Input>);
        Ok(Self {
            name: declaration.name.parse()?,
            description: declaration.about.to_owned(),
            groups: groups.map(str::to_owned).into(),
            access: declaration.access,
            resources,
            hints: declaration.hints,
            takes_paths: false,
            declaration: Some(declaration),
            input_schema: lazy(move || input(&declaration)),
            output_schema: lazy(move || Some(output())),
            shape: lazy(move || Shape::of_builtin(&parsed())),
        })
    }

    pub fn family(&self) -> &str {
        self.groups.first().map_or("", String::as_str)
    }

    /// Whether `action in Action::"<name>"` holds.
    pub fn is_in(&self, name: &str) -> bool {
        *self.name == *name || self.groups.iter().any(|group| group == name)
    }

    /// Whether clients can call it as a tool. MCP's resource requests are actions but not tools.
    pub fn is_tool(&self) -> bool {
        self.declaration.is_none_or(|declaration| declaration.is_tool)
    }
}

pub struct Catalog {
    builtin: &'static [Action],
    upstream: Vec<Action>,
}

impl Catalog {
    pub fn new(builtin: &'static [Action], _config: &GateConfig, _lock: Option<&str>) -> Result<Self> {
        Ok(Self { builtin, upstream: Vec::new() })
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.builtin.iter().chain(&self.upstream)
    }

    pub fn find(&self, name: &str) -> Option<&Action> {
        self.actions().find(|action| *action.name == *name)
    }
}
