//! What a built-in operation says about itself.

use serde::{Deserialize, Serialize};

use super::client_action::{self, ClientAction};
use super::further::Further;
use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::base::newtypes::{ClosedSet, closed_set};

/// Marks a property of a JSON Schema as an alias. Policies see only the argument that it names.
pub(super) const ALIAS_KEY: &str = "x-alias-of";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Read,
    Write,
}

impl Access {
    pub fn group(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
        }
    }
}

closed_set! {
    /// A family of operations that cannot keep actors apart. Its group and its forbid share a name.
    pub Gap {
        ConfigWrite = "gap-config-write",
        Queue = "gap-queue",
        AgentRuntime = "gap-agent-runtime",
        OutputRaw = "gap-output-raw",
        CostConfig = "gap-cost-config",
        Daemon = "gap-daemon",
        Environment = "gap-environment",
        Logs = "gap-logs",
        Resources = "gap-resources",
    }
}

/// An action group that the built-in policies name. The policies, not this, do the denying.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    ActorBound,
    /// An account's holder or the operator in person, and never a model.
    Person,
    OperatorOnly,
    Gap(Gap),
    /// What an agent does without the gateway, and asks it about first.
    Client(ClientAction),
}

impl Audience {
    pub fn group(self) -> &'static str {
        match self {
            Self::ActorBound => "actor-bound",
            Self::Person => "animus.person-only",
            Self::OperatorOnly => "operator-only",
            Self::Gap(gap) => gap.as_str(),
            Self::Client(_) => client_action::GROUP,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Switch {
    /// `audit.tenant_wide`
    TenantAudit,
    /// `tenant_rules`
    TenantRules,
}

/// MCP's tool annotations, beside read-only.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Hints {
    pub destructive: bool,
    pub idempotent: bool,
    pub open_world: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Declaration {
    pub name: &'static str,
    pub about: &'static str,
    pub audience: Audience,
    pub hints: Hints,
    pub is_tool: bool,
    /// Decided by the built-in policies alone, so that it works while a site file is broken.
    pub builtin_policies_only: bool,
    /// It exists only with this setting.
    pub needs: Option<Switch>,
    /// It reads one record and no more, so it is not worth handing to another thread.
    pub reads_one_record: bool,
    /// It may change a record of another user of the tenant, so it locks the whole tenant.
    pub changes_colleagues_records: bool,
    /// The other actions that its handler decides. The gate adds those that its own record needs.
    pub further: &'static [Further],
    /// Pairs of an alias and the argument that it stands for.
    pub aliases: &'static [(&'static str, &'static str)],
    /// Further command lines for it, beside the one that its name spells.
    pub commands: &'static [&'static str],
    /// Arguments that the command line also takes without their flags.
    pub positional: &'static [&'static str],
    /// Pairs of a further flag and its argument.
    pub flags: &'static [(&'static str, &'static str)],
    /// The argument that `--file` fills.
    pub file: Option<&'static str>,
    /// The fields that a table of its results shows.
    pub columns: &'static [&'static str],
    /// Fields of its result that MCP repeats beside `result`, for clients that look only there.
    pub repeated_fields: &'static [&'static str],
}

impl Declaration {
    pub const fn new(name: &'static str, about: &'static str) -> Self {
        Self {
            name,
            about,
            audience: Audience::ActorBound,
            hints: Hints { destructive: false, idempotent: false, open_world: false },
            is_tool: true,
            builtin_policies_only: false,
            needs: None,
            reads_one_record: false,
            changes_colleagues_records: false,
            further: &[],
            aliases: &[],
            commands: &[],
            positional: &[],
            flags: &[],
            file: None,
            columns: &[],
            repeated_fields: &[],
        }
    }

    pub const fn of_client(action: ClientAction, about: &'static str) -> Self {
        Self { audience: Audience::Client(action), ..Self::new(action.name(), about) }.not_a_tool()
    }

    pub const fn operator_only(self) -> Self {
        Self { audience: Audience::OperatorOnly, ..self }
    }

    pub const fn person_only(self) -> Self {
        Self { audience: Audience::Person, ..self }.not_a_tool()
    }

    pub const fn gap(self, gap: Gap) -> Self {
        Self { audience: Audience::Gap(gap), ..self }
    }

    /// It may overwrite or remove something.
    pub const fn destructive(mut self) -> Self {
        self.hints.destructive = true;
        self
    }

    pub const fn idempotent(mut self) -> Self {
        self.hints.idempotent = true;
        self
    }

    /// It starts programs, which may do anything.
    pub const fn open_world(mut self) -> Self {
        self.hints.open_world = true;
        self.destructive()
    }

    pub const fn not_a_tool(self) -> Self {
        Self { is_tool: false, ..self }
    }

    pub const fn builtin_policies_only(self) -> Self {
        Self { builtin_policies_only: true, ..self }
    }

    pub const fn needs(self, switch: Switch) -> Self {
        Self { needs: Some(switch), ..self }
    }

    pub const fn reads_one_record(self) -> Self {
        Self { reads_one_record: true, ..self }
    }

    pub const fn changes_colleagues_records(self) -> Self {
        Self { changes_colleagues_records: true, ..self }
    }

    pub const fn further(self, further: &'static [Further]) -> Self {
        Self { further, ..self }
    }

    pub const fn aliases(self, aliases: &'static [(&'static str, &'static str)]) -> Self {
        Self { aliases, ..self }
    }

    pub const fn commands(self, commands: &'static [&'static str]) -> Self {
        Self { commands, ..self }
    }

    pub const fn positional(self, positional: &'static [&'static str]) -> Self {
        Self { positional, ..self }
    }

    pub const fn flags(self, flags: &'static [(&'static str, &'static str)]) -> Self {
        Self { flags, ..self }
    }

    pub const fn file(self, argument: &'static str) -> Self {
        Self { file: Some(argument), ..self }
    }

    pub const fn columns(self, columns: &'static [&'static str]) -> Self {
        Self { columns, ..self }
    }

    pub const fn repeated_fields(self, repeated_fields: &'static [&'static str]) -> Self {
        Self { repeated_fields, ..self }
    }

    /// Drops nulls, which mean absent, and gives each aliased argument its own name.
    pub fn resolve_aliases(&self, arguments: &mut Object) -> Result<()> {
        arguments.retain(|_, value| !value.is_null());
        for (alias, argument) in self.aliases {
            if let Some(value) = arguments.shift_remove(*alias)
                && *arguments.entry(*argument).or_insert_with(|| value.clone()) != value
            {
                return Err(Error::invalid(format!(
                    "`{alias}` is another name for `{argument}`, and their values differ"
                )));
            }
        }
        Ok(())
    }

    /// Adds the aliases to a JSON Schema's `properties`, so that strict clients can send them.
    pub fn advertise_aliases(&self, properties: &mut Object) {
        for (alias, argument) in self.aliases {
            let mut same = properties.get(*argument).cloned().unwrap_or_default();
            same["description"] = format!("Alias of `{argument}`.").into();
            same[ALIAS_KEY] = (*argument).into();
            properties.insert((*alias).to_owned(), same);
        }
    }

    /// The name's words after `animus`, which are also its command line.
    pub fn words(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.name.split('.').skip(1)
    }

    /// Its first action group. Groups and upstreams share one set of names, so a family that a site
    /// may already use for an upstream has the prefix that no upstream can have.
    pub fn family(&self) -> &'static str {
        match self.words().next().unwrap_or(self.name) {
            "account" => "animus.account",
            "console" => "animus.pages",
            "tenant" => "animus.tenant",
            "webhook" => "animus.webhook",
            "credential" => "animus.credential",
            "destination" => "animus.destination",
            "history" => "animus.history",
            "store" => "animus.store",
            "rule" => "animus.rule",
            word => word,
        }
    }
}
