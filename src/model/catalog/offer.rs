//! The kinds of thing that an upstream offers. Each is an action, with arguments like a tool's.

use serde_json::{Value, json};

use crate::base::error::Result;
use crate::model::catalog::lock::{Definition, Unparsed};
use crate::model::config::upstream::{Served, Upstream, UpstreamName};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Offer {
    Tool,
    Prompt,
    ResourceList,
    TemplateList,
    Resource,
    Subscription,
    Completion,
    /// A question from the upstream to the client whose call it is serving.
    Elicitation,
}

impl Offer {
    /// Those that the settings alone bring, with no pin.
    pub fn switched_on(upstream: &Upstream) -> impl Iterator<Item = Self> + use<> {
        let has_resources = upstream.serves(Served::Resources);
        let of_resources = [Self::ResourceList, Self::TemplateList, Self::Resource, Self::Subscription];
        (of_resources.into_iter().filter(move |_| has_resources))
            .chain((has_resources || upstream.serves(Served::Prompts)).then_some(Self::Completion))
            .chain(upstream.elicitation.then_some(Self::Elicitation))
    }

    /// Its action. A prompt's own name comes after that, and a tool is named by its `prefix` instead.
    pub fn action(self, server: &UpstreamName) -> String {
        let name = match self {
            Self::Tool => "",
            Self::Prompt => "prompts.",
            Self::ResourceList => "resources.list",
            Self::TemplateList => "resources.templates",
            Self::Resource => "resources.read",
            Self::Subscription => "resources.subscribe",
            Self::Completion => "complete",
            Self::Elicitation => "elicit",
        };
        format!("{server}.{name}")
    }

    pub fn method(self) -> &'static str {
        match self {
            Self::Tool => "tools/call",
            Self::Prompt => "prompts/get",
            Self::ResourceList => "resources/list",
            Self::TemplateList => "resources/templates/list",
            Self::Resource => "resources/read",
            Self::Subscription => "resources/subscribe",
            Self::Completion => "completion/complete",
            Self::Elicitation => "elicitation/create",
        }
    }

    /// Whether the server names it and its arguments, so that it is pinned.
    pub fn is_pinned(self) -> bool {
        matches!(self, Self::Tool | Self::Prompt)
    }

    pub fn has_uri(self) -> bool {
        matches!(self, Self::Resource | Self::Subscription)
    }

    /// Whether MCP lets a server ask questions while it serves this.
    pub fn may_elicit(self) -> bool {
        matches!(self, Self::Tool | Self::Prompt | Self::Resource)
    }

    /// For those that have no pin.
    pub(super) fn definition(self) -> Result<Definition<Unparsed>> {
        let text = json!({"type": "string"});
        let located = || json!({"uri": text, "query": text, "fragment": text});
        let (about, properties, required): (_, Value, &[&str]) = match self {
            Self::Tool | Self::Prompt | Self::ResourceList => ("List its resources.", json!({}), &[]),
            Self::TemplateList => ("List its resource templates.", json!({}), &[]),
            Self::Resource => ("Read one of its resources.", located(), &["uri"]),
            Self::Subscription => ("Hear when one of its resources changes.", located(), &["uri"]),
            Self::Completion => (
                "Complete an argument of one of its prompts or templates.",
                json!({"prompt": text, "template": text, "argument": text, "value": text,
                       "arguments": {"type": "object", "additionalProperties": text}}),
                &["argument", "value"],
            ),
            Self::Elicitation => (
                "Let it ask the client a question during a call.",
                json!({"tool": text, "mode": text, "message": text, "url": text, "elicitationId": text,
                       "requestedSchema": {"type": "object"}}),
                &["tool", "mode", "message"],
            ),
        };
        let schema = json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false});
        Definition::bare(Some(about), &schema)
    }
}
