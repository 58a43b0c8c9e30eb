//! All that the policies ask of one kind of caller's call: of its own request, and of each further one.

use cedar_policy::{Effect, Policy};
use cedar_policy_core::ast::{Expr, ExprKind};

use super::callers::CallerKind;
use super::ways::{Condition, Source};
use super::words::{Words, noun};
use crate::base::error::Result;
use crate::model::catalog::Action;
use crate::model::catalog::further::{On, When};
use crate::model::records::access::ResourceType;
use crate::model::records::audit::PolicyName;
use crate::policy::partial::{PartialRequest, RequestTypes};
use crate::policy::syntax::{self, as_bool, get, has, parse, unknown};
use crate::review::symbolic::call::CallPolicies;
use crate::review::symbolic::slots::{Fact, RequestPaths, SLOT, Slot};

/// Something that must hold, and who says so.
type Requirement = (Expr, Source);

/// The conditions of a way, or else the policies that leave no call.
type Prospect = Result<Vec<Condition>, Vec<Source>>;

pub struct OpenCall<'a> {
    caller: CallerKind,
    known: PartialRequest<'a>,
    words: Words,
    /// Which records the call is about, before any policy has a say.
    reach: Expr,
    /// Each permit that may match, and when it does.
    permits: Vec<(PolicyName, Expr)>,
    requirements: Vec<Requirement>,
}

impl<'a> OpenCall<'a> {
    /// The action's own request alone.
    pub fn new(
        types: &'a RequestTypes<'_>,
        (action, policies): (&Action, &CallPolicies<'_>),
        (caller, tenant): (CallerKind, Option<&str>),
        direct: bool,
    ) -> Result<Self> {
        let mut known = types.request(action, caller.is_operators())?;
        known.define(&parse(&caller.facts(tenant))?);
        known.define(&parse(&format!(
            "context.direct == {direct} && {}",
            RequestPaths::own().is_not_blocked_or_refused()
        ))?);
        let reach = parse(&match (action.named_record().filter(|_| caller.is_operators()), tenant) {
            (Some(ResourceType::Subject), _) => "!(resource has owner)".to_owned(),
            (Some(_), Some(tenant)) => {
                format!("resource has owner && resource.owner.tenant == Tenant::{tenant:?}")
            }
            _ => "true".to_owned(),
        })?;
        let words = Words::about(action.resource_type(caller.is_operators()));
        let mut call = Self { caller, known, words, reach, permits: Vec::new(), requirements: Vec::new() };
        for fact in RequestPaths::own().usage_facts(action, "principal is Operator") {
            call.known.define(&parse(&fact)?);
        }
        if action.named_record().is_none() {
            call.note_implied_resource(action, &RequestPaths::own())?;
        }
        call.permits = call.matching(&policies.own, Effect::Permit)?;
        for (id, matches) in call.matching(&policies.own, Effect::Forbid)? {
            call.require(&Expr::not(matches), Source { policies: vec![id], further: None });
        }
        Ok(call)
    }

    pub fn with_further_requests(mut self, policies: &CallPolicies<'_>) -> Result<Self> {
        for (slot, policies) in &policies.further {
            let is_made = self.note_slot(slot)?;
            let if_made = |test| Expr::or(Expr::not(is_made.clone()), test);
            let source = |policies| Source { policies, further: Some(slot.action.name.clone()) };
            if !slot.further.only_site_forbids_count() {
                let (ids, permits): (_, Vec<_>) =
                    self.matching(policies, Effect::Permit)?.into_iter().unzip();
                self.require(&if_made(syntax::any(permits)), source(ids));
            }
            for (id, matches) in self.matching(policies, Effect::Forbid)? {
                self.require(&if_made(Expr::not(matches)), source(vec![id]));
            }
        }
        Ok(self)
    }

    pub fn asks_the_same_as(&self, other: &Self) -> bool {
        self.permits == other.permits && self.requirements == other.requirements
    }

    /// Who refuses every such call, whatever permits it.
    pub fn certain_refusals(&self) -> Vec<Source> {
        let refusing = self.requirements.iter().filter(|(test, _)| as_bool(test) == Some(false));
        refusing.map(|(_, source)| source.clone()).collect()
    }

    /// What comes of each permit.
    pub fn prospects(&self) -> impl Iterator<Item = (&PolicyName, Prospect)> {
        self.permits.iter().map(|(id, matches)| {
            let permit = Source { policies: vec![id.clone()], further: None };
            let own = [(self.reach.clone(), Source::default()), (matches.clone(), permit)];
            let mut prospect = self.conditions(&[&own[..], &self.requirements].concat());
            if let Err(causes) = &mut prospect {
                causes.retain(|cause| own.iter().all(|(_, source)| source != cause));
            }
            (id, prospect)
        })
    }

    /// The policies of this effect that may match, each with when it does.
    fn matching(&self, policies: &[Policy], effect: Effect) -> Result<Vec<(PolicyName, Expr)>> {
        let residuals = policies.iter().filter(|policy| policy.effect() == effect);
        let residuals = residuals.map(|policy| (policy, self.known.residual(&syntax::condition(policy))));
        let possible = residuals.filter(|(_, matches)| as_bool(matches) != Some(false));
        possible.map(|(policy, matches)| Ok((AsRef::<str>::as_ref(policy.id()).parse()?, matches))).collect()
    }

    fn require(&mut self, test: &Expr, source: Source) {
        self.requirements.push((self.known.residual(test), source));
    }

    /// Notes what a further request shares with the call. Returns when the call makes it.
    fn note_slot(&mut self, slot: &Slot<'_>) -> Result<Expr> {
        let (Slot { action, further, parent, .. }, own) = (slot, slot.paths());
        let (resource, context) = (parse(&own.resource)?, parse(&own.context)?);
        let record = action.resource_type(self.caller.is_operators());
        self.known.set_types(action, record, resource.clone(), context.clone())?;
        let of_parent = self.words.value(&parse(&parent.resource)?);
        let parent_input = get(&parse(&parent.context)?, "input");
        let argument = |name| self.words.value(&get(&parent_input, name));
        let (name, needs) = match further.on {
            On::Same => (of_parent, None),
            On::NewSubject => (format!("{of_parent} as first made"), None),
            On::Named(name) => (format!("the {} named by {}", noun(record), argument(name)), None),
            On::EachItem(_) => (format!("each item's {}", noun(record)), None),
            On::SubjectBehind => {
                (format!("{of_parent}'s subject"), Some(has(&unknown(&of_parent), "subject")))
            }
            On::SubjectBehindNamed(name) => (
                format!("the subject of the workflow named by {}", argument(name)),
                Some(has(&unknown("that workflow"), "subject")),
            ),
            On::Redirected => ("a file that the command is redirected to or from".to_owned(), None),
            On::Other(words) => (words.to_owned(), None),
        };
        let is_item = matches!(further.on, On::EachItem(_));
        self.words.name(
            get(&context, "input"),
            if is_item { "each item".into() } else { format!("{} on {name}", action.name) },
        );
        self.words.name(resource.clone(), name);

        for fact in slot.shared_with_parent() {
            match fact {
                Fact::Holds(text) => self.known.define(&parse(&text)?),
                Fact::Alike { one, other, name } => self.note_alike(&parse(&one)?, &parse(&other)?, &name),
            }
        }
        match (further.on, action.named_record()) {
            (On::Named(_) | On::EachItem(_), Some(ResourceType::Subject)) if self.caller.is_operators() => {
                self.known.set(has(&resource, "owner"), Expr::val(false));
            }
            (On::Named(_) | On::EachItem(_), None) | (On::Other(_) | On::Redirected, _) => {
                self.note_implied_resource(action, &own)?
            }
            _ => {}
        }
        // Only the stored records can tell these.
        let stored = if let When::Stored(words) = further.when { Some(unknown(words)) } else { None };
        let unless = further.unless.map(|unless| Expr::not(unknown(&unless.to_string())));
        let is_made = syntax::all(
            [parse(&slot.is_called_for("true"))?].into_iter().chain(needs).chain(stored).chain(unless),
        );
        self.known.set(has(&parse("context")?, &slot.name), is_made.clone());
        Ok(is_made)
    }

    /// A resource that the call makes or implies is the caller's, and a new subject is its arguments.
    fn note_implied_resource(
        &mut self,
        action: &Action,
        RequestPaths { resource, context }: &RequestPaths,
    ) -> Result<()> {
        let (is_owned, record) =
            (!self.caller.is_operators(), action.resource_type(self.caller.is_operators()));
        self.known.define(&parse(&match record {
            ResourceType::Project => format!("{resource} == Project::\"project\""),
            ResourceType::Tenant => format!("{resource} == principal.tenant"),
            ResourceType::SharedUpstream => format!("{resource} == SharedUpstream::{:?}", action.family()),
            _ => format!("({resource} has owner) == {is_owned} && {resource}.owner == principal"),
        })?);
        if record == ResourceType::Subject {
            let (subject, input) = (parse(resource)?, get(&parse(context)?, "input"));
            ["kind", "status", "priority", "labels"]
                .iter()
                .for_each(|name| self.note_alike(&subject, &input, name));
        }
        Ok(())
    }

    fn note_alike(&mut self, one: &Expr, other: &Expr, name: &str) {
        self.known.set(has(one, name), has(other, name));
        self.known.set(get(one, name), get(other, name));
    }

    /// Simplifies each requirement by what the others require.
    fn conditions(&self, requirements: &[Requirement]) -> Prospect {
        let mut known = self.known.clone();
        let mut stated = vec![Vec::new(); requirements.len()];
        let mut choices: Vec<_> = requirements.iter().map(|(test, _)| test.clone()).enumerate().collect();
        // Single tests are taken first, since each may settle a choice, and so bring out more tests.
        let mut has_learnt = true;
        while std::mem::take(&mut has_learnt) {
            let mut waiting: Vec<_> = choices.drain(..).rev().collect();
            while let Some((position, test)) = waiting.pop() {
                let test = known.residual(&test);
                match (test.expr_kind(), as_bool(&test)) {
                    (_, Some(true)) => {}
                    (_, Some(false)) => return Err(vec![requirements[position].1.clone()]),
                    (ExprKind::And { left, right }, _) => {
                        waiting.extend([right, left].map(|part| (position, Expr::clone(part))))
                    }
                    (ExprKind::Or { .. }, _) => choices.push((position, test)),
                    _ => {
                        known.assume(&test);
                        stated[position].push(test);
                        has_learnt = true;
                    }
                }
            }
        }
        if !known.can_hold(&syntax::all(choices.iter().map(|(_, choice)| choice.clone()))) {
            choices.dedup_by_key(|(position, _)| *position);
            return Err(choices.iter().map(|(position, _)| requirements[*position].1.clone()).collect());
        }
        // A further request often repeats a choice of the call's own.
        for (position, choice) in choices {
            let choice = known.residual(&choice);
            known.assume(&choice);
            stated[position].extend((as_bool(&choice) != Some(true)).then_some(choice));
        }
        let stated = stated.into_iter().zip(requirements).filter(|(tests, _)| !tests.is_empty());
        Ok(stated.map(|(tests, (_, source))| self.condition(&syntax::all(tests), source)).collect())
    }

    fn condition(&self, test: &Expr, source: &Source) -> Condition {
        let is_further =
            |part: &Expr| syntax::path(part).is_some_and(|path| path.starts_with(&format!("context.{SLOT}")));
        let is_own = !test.contains_unknown() && !test.subexpressions().any(is_further);
        Condition {
            text: self.words.sentence(test),
            cedar: is_own.then(|| test.to_string()),
            source: source.clone(),
        }
    }
}
