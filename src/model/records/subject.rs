//! Subjects: the work items.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Body, Data, Time, Title};
use crate::base::error::{Error, Result};
use crate::base::limits;
use crate::base::newtypes::{check_id, closed_set, text_type};
use crate::model::identity::Account;

closed_set! {
    #[derive(Default)]
    pub SubjectStatus {
        #[default]
        Ready = "ready",
        InProgress = "in-progress",
        Blocked = "blocked",
        Done = "done",
        Cancelled = "cancelled",
    }
}

closed_set! {
    pub Priority { P0 = "p0", P1 = "p1", P2 = "p2", P3 = "p3" }
}

text_type!(pub Kind, "a kind", check_kind);
text_type!(pub SubjectId, "a subject id");
text_type!(pub Label, "a label", check_label);

fn check_kind(what: &str, text: String) -> Result<String> {
    let kind = check_id(what, text)?.to_ascii_lowercase();
    if kind.len() > 64 || !kind.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte)) {
        return Err(Error::invalid(format!("{what} is up to 64 letters, digits, `-`, `_` and `.`")));
    }
    Ok(kind)
}

fn check_label(what: &str, text: String) -> Result<String> {
    check_id(what, text.trim().to_owned())
}

impl Default for Kind {
    fn default() -> Self {
        Self("task".to_owned())
    }
}

impl SubjectId {
    /// The id of the `number`th subject of its kind in a partition: `task:TASK-001`.
    pub fn numbered(kind: &Kind, number: i64) -> Self {
        Self(format!("{kind}:{}-{number:03}", kind.to_ascii_uppercase()))
    }

    pub fn number(&self, kind: &Kind) -> Option<i64> {
        let number = self.rsplit_once('-')?.1.parse().ok()?;
        (*self == Self::numbered(kind, number)).then_some(number)
    }

    /// The kind that the id names, or the default kind for a bare id.
    pub fn kind(&self) -> Result<Kind> {
        self.split_once(':').map_or_else(|| Ok(Kind::default()), |(kind, _)| kind.parse())
    }

    /// The full form of an id that comes without a kind beside it.
    pub fn full(&self) -> Result<Self> {
        self.qualified(&self.kind()?)
    }

    /// The full form, `<kind>:<NATIVE>`, of a bare or full id.
    pub fn qualified(&self, kind: &Kind) -> Result<Self> {
        match self.split_once(':') {
            None => format!("{kind}:{self}").parse(),
            Some((named, native)) if named.eq_ignore_ascii_case(kind) => format!("{kind}:{native}").parse(),
            Some(_) => Err(Error::invalid(format!("`{self}` is not the id of a subject of kind `{kind}`"))),
        }
    }
}

/// Labels in the order given, each once.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Vec<Label>")]
#[schemars(inline, description = "")]
pub struct Labels(Vec<Label>);

impl TryFrom<Vec<Label>> for Labels {
    type Error = Error;

    fn try_from(given: Vec<Label>) -> Result<Self> {
        limits::LABELS.check("the list of labels", given.len())?;
        let mut labels = Vec::with_capacity(given.len());
        for label in given {
            if !labels.contains(&label) {
                labels.push(label);
            }
        }
        Ok(Self(labels))
    }
}

impl std::ops::Deref for Labels {
    type Target = [Label];

    fn deref(&self) -> &[Label] {
        &self.0
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Subject {
    pub id: SubjectId,
    pub kind: Kind,
    pub title: Title,
    #[serde(default)]
    pub description: Option<Body>,
    pub status: SubjectStatus,
    #[serde(default)]
    pub priority: Option<Priority>,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub custom: Data,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Account>,
    pub created_at: Time,
    pub updated_at: Time,
}

/// The part of a subject that policies can read. Lists scan these and load only one page whole.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SubjectFacts {
    pub owner: Option<Account>,
    pub kind: Kind,
    pub status: SubjectStatus,
    pub priority: Option<Priority>,
    pub labels: Labels,
}

impl SubjectFacts {
    /// Those of a subject of which nothing else is known.
    pub fn plain(owner: Option<Account>, kind: Kind) -> Self {
        Self { owner, kind, status: SubjectStatus::default(), priority: None, labels: Labels::default() }
    }
}

impl Subject {
    pub fn facts(&self) -> SubjectFacts {
        SubjectFacts {
            owner: self.owner.clone(),
            kind: self.kind.clone(),
            status: self.status,
            priority: self.priority,
            labels: self.labels.clone(),
        }
    }
}
