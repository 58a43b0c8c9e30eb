//! Giving, listing and revoking standing approvals.

use std::num::NonZeroU32;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::gate::{
    Authorized, Lookup, Operation, Presentation, ReadOnlyCall, Registry, RunningCall, Scope, Stop,
    WritingCall,
};
use crate::model::catalog::Declaration;
use crate::model::catalog::further::{Further, On, When};
use crate::model::catalog::{Access, Action};
use crate::model::identity::ConversationId;
use crate::model::identity::{Account, Caller, GrantScope};
use crate::model::records::grant::{DEFAULT_CONVERSATION, Folder};
use crate::model::records::grant::{Grant, GrantId};
use crate::model::records::interaction::{Consent, Content, Interaction};
use crate::model::records::{ActionName, Data, Moment, Time};

const LONGEST: Duration = Duration::from_secs(90 * 24 * 60 * 60);
const USUAL: &str = "30d";

/// What [`remember`] decides.
pub const REMEMBERED: Further =
    Further::new(Create::DECLARATION.name, On::Other("the new standing approval"))
        .when(When::True("remember"))
        .fixed(&[("expires", USUAL)]);

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<Create>()?;
    registry.add::<List>()?;
    registry.add::<Get>()?;
    registry.add::<Revoke>()
}

/// Makes a standing approval from the answer to a held call. It is the held call's owner's, so
/// the policies refuse it to anyone else.
pub fn remember(
    cx: &mut WritingCall,
    held: &Interaction,
    consent: Option<Consent>,
    under: Option<Folder>,
) -> Result<(), Stop> {
    let (
        Content::HeldCall { tool, grant_scope: Some(scope), choices, conversation, .. },
        Some(owner),
        Some(Consent::Allow),
    ) = (&held.content, &held.actor, consent)
    else {
        return Err(
            Error::invalid("`remember` is for allowing an actor's held call that has a grant scope").into()
        );
    };
    if choices.as_ref().is_some_and(|choices| !choices.remember)
        && held.actor.as_ref() == cx.caller().account()
    {
        return Err(Error::invalid(
            "the policy that held this call takes no standing approval; allow it once",
        )
        .into());
    }
    let action = cx.rules().catalog.find(tool);
    let upstream =
        action.filter(|it| under.is_some() && it.declaration.is_none() && it.access == Access::Write);
    let input = CreateInput {
        tool: upstream.map_or(&**tool, Action::family).parse()?,
        scope: scope.clone(),
        expires: USUAL.parse()?,
        arguments: None,
        conversation: under
            .as_ref()
            .map(|_| conversation.as_deref().unwrap_or(DEFAULT_CONVERSATION).parse())
            .transpose()?,
        under,
        unattended: false,
    };
    let grant = draft(cx, owner, &input)?;
    cx.authorize_also::<Create>(&input, &grant)?;
    Ok(save_once(cx, grant).map(drop)?)
}

/// The live ones that cover the same calls as this one.
fn equals(cx: &WritingCall, grant: &Grant) -> Result<Vec<Grant>> {
    let mut of_tool = cx.store()?.grants_of_tools(&grant.owner, [&grant.tool; 2])?;
    of_tool.retain(|other| other.is_live(cx.now()) && other.is_same_as(grant));
    Ok(of_tool)
}

/// Giving the same one again only sets when it ends.
fn save_once(cx: &WritingCall, new: Grant) -> Result<Grant> {
    cx.require_room_for(&new)?;
    let grant =
        equals(cx, &new)?.pop().map_or(new.clone(), |same| Grant { expires_at: new.expires_at, ..same });
    cx.store()?.save_grant(&grant).map(|()| grant)
}

/// Fails with the reason if no call could use it.
fn check_usable(cx: &WritingCall, grant: &Grant) -> Result<()> {
    let (rules, name) = (cx.rules(), &grant.tool);
    let is_covered = |it: &&Action| {
        it.name == *name || (it.declaration.is_none() && it.access == Access::Write && it.family() == &**name)
    };
    let tools = Vec::from_iter(rules.catalog.actions().filter(is_covered));
    let is_argument = |argument: &&String| {
        tools.iter().any(|tool| {
            tool.input_schema.get("properties").is_some_and(|known| known.get(argument).is_some())
        })
    };
    let fault = match grant.arguments.keys().find(|argument| !is_argument(argument)) {
        _ if tools.is_empty() => format!("there is no tool named `{name}`"),
        Some(argument) => format!("`{argument}` is not an argument of {name}"),
        _ if rules.catalog.find(name).is_none()
            && (grant.under.is_none() || grant.conversation.is_none()) =>
        {
            "an approval of a whole upstream needs both `under` and `conversation`".to_owned()
        }
        _ if grant.under.is_some() && !tools.iter().any(|tool| tool.takes_paths) => {
            format!("{name} has no declared path, so no call of it is under a folder")
        }
        _ if !tools.iter().any(|tool| tool.declaration.is_some() || rules.may_hold(cx.caller(), tool)) => {
            format!("no policy asks for an approval of {name}, so this one would never be used")
        }
        _ => return Ok(()),
    };
    Err(Error::invalid(fault))
}

struct Create;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CreateInput {
    /// The tool to approve. With `under` and `conversation`, it can be an upstream, for all its `write` tools.
    tool: ActionName,
    /// Whose calls it covers: an agent's name, or a source such as `schedule:nightly`.
    scope: GrantScope,
    /// When it ends: a span such as `7d`, or a time. At most 90 days from now.
    expires: Moment,
    /// Argument values that a call must have exactly, as a held call shows them.
    arguments: Option<Data>,
    /// Only calls whose paths are all in this folder, from the tool's base folder, and that have no destination.
    under: Option<Folder>,
    /// Only calls in this conversation. `default` is that of calls which name none.
    conversation: Option<ConversationId>,
    /// Also cover calls made with nobody watching.
    #[serde(default)]
    unattended: bool,
}

impl Operation for Create {
    const DECLARATION: Declaration = Declaration::new(
        "animus.grant.create",
        "Give a standing approval for one tool to one of your agents or sources.",
    );
    type Context = WritingCall;
    type Input = CreateInput;
    type Output = Option<Grant>;
    type Target = Grant;

    fn normalize(input: CreateInput, caller: &Caller) -> Result<CreateInput> {
        account_of(caller).map(|_| input)
    }

    fn locate(cx: &mut ReadOnlyCall, input: &CreateInput) -> Result<Lookup<Grant>> {
        draft(cx, account_of(cx.caller())?, input).map(Lookup::Given)
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Option<Grant>> {
        let (input, target) = call.into_parts();
        check_usable(cx, &target)?;
        let grant = cx.idempotent::<Self, _, _>(&input, |cx| save_once(cx, target))?;
        Ok(cx.visible([grant])?.pop())
    }
}

fn account_of(caller: &Caller) -> Result<&Account> {
    caller
        .account()
        .ok_or_else(|| Error::invalid("a standing approval belongs to an account; give --actor-json"))
}

fn draft(cx: &ReadOnlyCall, owner: &Account, input: &CreateInput) -> Result<Grant> {
    let expires_at = input.expires.future()?;
    if expires_at <= cx.now() || expires_at > Time::now().after(LONGEST) {
        return Err(Error::invalid("expires: it must be in the future, and at most 90 days from now"));
    }
    Ok(Grant {
        id: GrantId::new(),
        owner: owner.clone(),
        tool: input.tool.clone(),
        scope: input.scope.clone(),
        arguments: input.arguments.clone().unwrap_or_default(),
        under: input.under.clone(),
        conversation: input.conversation.clone(),
        unattended: input.unattended,
        created_at: cx.now(),
        expires_at,
        revoked_at: None,
    })
}

struct List;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ListInput {
    /// Expired and revoked ones too.
    #[serde(default)]
    all: bool,
    /// The most to return. Over the API the default is 50.
    limit: Option<NonZeroU32>,
    /// The `next_cursor` of the page before.
    cursor: Option<GrantId>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Grants {
    pub grants: Vec<Grant>,
    pub count: usize,
    /// Present if there are more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_cursor: Option<GrantId>,
}

impl Operation for List {
    const DECLARATION: Declaration = Declaration::new("animus.grant.list", "List your standing approvals.")
        .columns(&["id", "tool", "scope", "arguments", "under", "unattended", "expires_at", "revoked_at"]);
    type Context = RunningCall;
    type Input = ListInput;
    type Output = Grants;
    type Target = Scope;

    fn run(cx: &mut RunningCall, call: Authorized<Self>) -> Result<Grants> {
        let input = call.into_input();
        let is_wanted = |grant: &Grant| {
            (input.all || grant.is_live(cx.now()))
                && input.cursor.as_ref().is_none_or(|last| grant.id > *last)
        };
        let mut grants = cx.visible(cx.store()?.grants(cx.reach())?.into_iter().filter(is_wanted))?;
        let usual = if cx.presentation() == Presentation::Api { 50 } else { usize::MAX };
        let most = input.limit.map_or(usual, |limit| limit.get() as usize);
        let next_cursor = (grants.len() > most).then(|| grants[most - 1].id.clone());
        grants.truncate(most);
        Ok(Grants { count: grants.len(), grants, next_cursor })
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct IdInput {
    /// The standing approval's id.
    id: GrantId,
}

impl IdInput {
    fn lookup(&self, cx: &ReadOnlyCall) -> Result<Lookup<Grant>> {
        Ok(Lookup::named("standing approval", &self.id, cx.store()?.grant(cx.reach(), &self.id)?))
    }
}

struct Get;

impl Operation for Get {
    const DECLARATION: Declaration =
        Declaration::new("animus.grant.get", "Get one of your standing approvals.").positional(&["id"]);
    type Context = RunningCall;
    type Input = IdInput;
    type Output = Grant;
    type Target = Grant;

    fn locate(cx: &mut ReadOnlyCall, input: &IdInput) -> Result<Lookup<Grant>> {
        input.lookup(cx)
    }

    fn run(_: &mut RunningCall, call: Authorized<Self>) -> Result<Grant> {
        Ok(call.into_target())
    }
}

struct Revoke;

impl Operation for Revoke {
    const DECLARATION: Declaration = Declaration::new(
        "animus.grant.revoke",
        "Revoke one of your standing approvals, from the next call on.",
    )
    .destructive()
    .idempotent()
    .positional(&["id"]);
    type Context = WritingCall;
    type Input = IdInput;
    type Output = Grant;
    type Target = Grant;

    fn locate(cx: &mut ReadOnlyCall, input: &IdInput) -> Result<Lookup<Grant>> {
        input.lookup(cx)
    }

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Grant> {
        let mut target = call.into_target();
        // An earlier release stored one for each time that it was given.
        for same in equals(cx, &target)?.into_iter().filter(|_| target.is_live(cx.now())) {
            cx.store()?.save_grant(&Grant { revoked_at: Some(cx.now()), ..same })?;
        }
        target.revoked_at.get_or_insert(cx.now());
        cx.store()?.save_grant(&target).map(|()| target)
    }
}
