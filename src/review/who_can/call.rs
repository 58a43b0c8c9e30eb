//! All that the policies ask of one kind of caller's call: of its own request, and of each further one.

use std::collections::HashSet;

use cedar_policy::Effect;

use super::callers::CallerKind;
use super::known::{Known, can_hold};
use super::request::OpenRequest;
use super::term::{Term, Whose};
use super::{Condition, Source, words};
use crate::base::error::Result;
use crate::base::newtypes::ClosedSet;
use crate::model::catalog::Action;
use crate::model::catalog::further::{Further, IfDenied, On, When, read_action};
use crate::model::records::access::ResourceType;
use crate::model::records::audit::PolicyName;
use crate::model::records::subject::SubjectStatus;
use crate::policy::Rulebook;

/// Something that must hold, and who says so.
#[derive(Clone, PartialEq)]
struct Demand {
    term: Term,
    source: Source,
}

/// A policy that may match a request, and when it does.
#[derive(Clone, PartialEq)]
struct Match {
    id: PolicyName,
    builtin: bool,
    term: Term,
}

pub struct OpenCall<'a> {
    rules: &'a Rulebook,
    caller: CallerKind,
    known: Known,
    own: OpenRequest<'a>,
    /// Which records the call is about, before any policy has a say.
    reach: Term,
    permits: Vec<Match>,
    demands: Vec<Demand>,
    /// The terms that every call has to meet, so that a further request does not repeat one.
    demanded: HashSet<Term>,
}

/// What comes of one permit.
pub enum Prospect {
    Possible(Vec<Condition>),
    Impossible(Vec<Source>),
}

impl<'a> OpenCall<'a> {
    /// The action's own request alone.
    pub fn new(
        rules: &'a Rulebook,
        action: &'a Action,
        caller: CallerKind,
        tenant: Option<&str>,
        direct: bool,
    ) -> Result<Self> {
        let own =
            OpenRequest { direct, ..OpenRequest::new(action, caller.is_operators(), Whose::Own, Whose::Own) };
        let record = &own.resource;
        let reach = match (action.named_record().filter(|_| caller.is_operators()), tenant) {
            (Some(ResourceType::Subject), _) => record.has("owner").negated(),
            (Some(_), Some(tenant)) => Term::All(vec![
                own.has(record, "owner")?,
                record.get("owner").get("tenant").equals(Term::entity("Tenant", tenant)),
            ]),
            _ => Term::Bool(true),
        };
        let mut call = Self {
            rules,
            caller,
            known: caller.known(tenant),
            own: own.clone(),
            reach,
            permits: Vec::new(),
            demands: Vec::new(),
            demanded: HashSet::new(),
        };
        if action.named_record().is_none() {
            call.note_new_resource(&own)?;
        }
        call.permits = call.matches(&own, Effect::Permit)?;
        for Match { id, term, .. } in call.matches(&own, Effect::Forbid)? {
            call.demand(&Term::Bool(true), term.negated(), Source { policies: vec![id], further: None });
        }
        Ok(call)
    }

    pub fn with_further_actions(mut self) -> Result<Self> {
        self.add_further_of(&self.own.clone(), &Term::Bool(true))?;
        Ok(self)
    }

    pub fn asks_the_same_as(&self, other: &Self) -> bool {
        self.permits == other.permits && self.demands == other.demands
    }

    /// Who refuses every such call, whatever permits it.
    pub fn certain_refusals(&self) -> Vec<Source> {
        let refusing = self.demands.iter().filter(|demand| demand.term == Term::Bool(false));
        refusing.map(|demand| demand.source.clone()).collect()
    }

    pub fn prospects(&self) -> impl Iterator<Item = (&PolicyName, Prospect)> {
        self.permits.iter().map(|permit| {
            let first = [
                Demand { term: self.reach.clone(), source: Source::default() },
                Demand {
                    term: permit.term.clone(),
                    source: Source { policies: vec![permit.id.clone()], further: None },
                },
            ];
            let mut prospect = settle(self.known.clone(), first.iter().chain(&self.demands).collect());
            if let Prospect::Impossible(sources) = &mut prospect {
                sources.retain(|source| first.iter().all(|demand| demand.source != *source));
            }
            (&permit.id, prospect)
        })
    }

    fn matches(&self, request: &OpenRequest<'_>, effect: Effect) -> Result<Vec<Match>> {
        let index = &self.rules.policy_index;
        let mut matches = Vec::new();
        for entry in index.entries.iter().filter(|entry| entry.covers(request.action)) {
            let policy = index.policy(entry)?;
            if policy.effect() == effect {
                let id = AsRef::<str>::as_ref(policy.id()).parse()?;
                let term = self.known.simplify(&request.matches(policy)?);
                matches.push(Match { id, builtin: index.files[entry.file].builtin, term });
            }
        }
        matches.retain(|found| found.term != Term::Bool(false));
        Ok(matches)
    }

    /// `term` has to hold in the calls for which `when` does.
    fn demand(&mut self, when: &Term, term: Term, source: Source) {
        let term = self.known.simplify(&term);
        let is_repeat = |term: &Term| *term != Term::Bool(false) && self.demanded.contains(term);
        let guarded = self.known.simplify(&Term::Any(vec![when.clone().negated(), term.clone()]));
        if !is_repeat(&term) && !is_repeat(&guarded) {
            self.demanded.insert(guarded.clone());
            self.demands.push(Demand { term: guarded, source });
        }
    }

    fn add_further_of(&mut self, parent: &OpenRequest<'a>, parent_is_made: &Term) -> Result<()> {
        for further in parent.action.further().filter(|further| further.if_denied.refuses()) {
            let request = self.further_request(parent, further)?;
            let when = Term::All(vec![parent_is_made.clone(), is_made(parent, further)?]);
            let source = |policies| Source { policies, further: Some(request.action.name.clone()) };
            if !further.only_site_forbids_count() {
                let permits = self.matches(&request, Effect::Permit)?;
                let (ids, terms) = permits.into_iter().map(|permit| (permit.id, permit.term)).unzip();
                self.demand(&when, Term::Any(terms), source(ids));
            }
            for Match { id, builtin, term } in self.matches(&request, Effect::Forbid)? {
                if !(builtin && further.only_site_forbids_count()) {
                    self.demand(&when, term.negated(), source(vec![id]));
                }
            }
            if let On::EachItem(_) = further.on {
                self.add_further_of(&request, &when)?;
            }
        }
        Ok(())
    }

    /// The request, with a note of what it shares with its parent.
    fn further_request(&mut self, parent: &OpenRequest<'a>, further: Further) -> Result<OpenRequest<'a>> {
        let action = self.rules.action(further.action)?;
        let record = action.resources.first().map_or("record", |record| words::noun(*record));
        let of_parent = |name: &str| words::value(&parent.input.get(name));
        let resource = match further.on {
            On::Same => words::value(&parent.resource),
            On::NewSubject => format!("{} as first made", words::value(&parent.resource)),
            On::Named(name) => format!("the {record} named by {}", of_parent(name)),
            On::EachItem(_) => format!("each item's {record}"),
            On::SubjectBehind => format!("{}'s subject", words::value(&parent.resource)),
            On::SubjectBehindNamed(name) => {
                format!("the subject of the workflow named by {}", of_parent(name))
            }
            On::Other(words) => words.to_owned(),
        };
        let input = match further.on {
            On::EachItem(_) => "each item".to_owned(),
            _ => format!("{} on {resource}", action.name),
        };
        let is_operators = self.caller.is_operators();
        let mut request =
            OpenRequest::new(action, is_operators, Whose::Further(resource), Whose::Further(input));
        request.takes_approval = further.if_denied != IfDenied::NotFound;

        match further.on {
            On::Same => {
                request.resource = parent.resource.clone();
                self.pass_on_arguments(parent, &request)?;
            }
            On::NewSubject => {
                self.pass_on_arguments(parent, &request)?;
                for name in ["owner", "kind", "priority", "labels"] {
                    self.known.set(request.resource.has(name), parent.resource.has(name));
                    self.known.set(request.resource.get(name), parent.resource.get(name));
                }
                let ready = Term::entity(SubjectStatus::NAME, SubjectStatus::default().as_str());
                self.known.set(request.resource.get("status"), ready);
            }
            On::SubjectBehind | On::SubjectBehindNamed(_) => {}
            On::Named(_) | On::EachItem(_) if action.named_record().is_some() => {
                if is_operators && request.resource_type == ResourceType::Subject {
                    self.known.set(request.resource.has("owner"), Term::Bool(false));
                }
            }
            On::Named(_) | On::EachItem(_) | On::Other(_) => self.note_new_resource(&request)?,
        }
        if action.named_record() == Some(ResourceType::Subject) {
            self.known.set(request.input.get("kind"), request.resource.get("kind"));
        }
        for (argument, text) in further.fixed {
            self.known.set(request.input.has(argument), Term::Bool(true));
            self.known.set(request.input.get(argument), request.value(argument, text));
        }
        Ok(request)
    }

    fn pass_on_arguments(&mut self, parent: &OpenRequest<'_>, request: &OpenRequest<'_>) -> Result<()> {
        for name in request.arguments().filter(|name| parent.arguments().any(|other| other == *name)) {
            self.known.set(request.input.has(name), parent.has(&parent.input, name)?);
            self.known.set(request.input.get(name), parent.input.get(name));
        }
        Ok(())
    }

    /// A resource that the call makes or implies is the caller's, and a new subject is its arguments.
    fn note_new_resource(&mut self, request: &OpenRequest<'_>) -> Result<()> {
        let Term::Resource(record, _) = request.resource else { return Ok(()) };
        self.known.set(request.resource.has("owner"), Term::Bool(!self.caller.is_operators()));
        self.known.set(request.resource.get("owner"), Term::Principal);
        if record == ResourceType::Subject {
            for name in ["kind", "status", "priority", "labels"] {
                self.known.set(request.resource.has(name), request.has(&request.input, name)?);
                self.known.set(request.resource.get(name), request.input.get(name));
            }
        }
        Ok(())
    }
}

/// When a call makes the further request.
fn is_made(parent: &OpenRequest<'_>, further: Further) -> Result<Term> {
    let given = |name| parent.has(&parent.input, name);
    let is = |name, value| -> Result<Term> {
        Ok(Term::All(vec![given(name)?, parent.input.get(name).equals(value)]))
    };
    let has_subject =
        |record: &str| Term::Stored(format!("{record} has a subject"), format!("{record} has no subject"));
    let when = match further.when {
        When::Always => Term::Bool(true),
        When::Given(name) => given(name)?,
        When::True(name) => is(name, Term::Bool(true))?,
        When::Is(name, text) => is(name, parent.value(name, text))?,
        When::IsNot(name, text) => is(name, parent.value(name, text))?.negated(),
        When::Stored(words) => Term::Stored(words.to_owned(), format!("it is not so that {words}")),
    };
    let has_record = match further.on {
        // A record's own read action shows that it is visible, unless it took an approval.
        On::Same if parent.direct && read_action(parent.resource_type) == Some(&*parent.action.name) => {
            Term::Context.has("approval")
        }
        On::Named(name) => given(name)?,
        On::SubjectBehind => has_subject(&words::value(&parent.resource)),
        On::SubjectBehindNamed(name) => Term::All(vec![given(name)?, has_subject("that workflow")]),
        On::Same | On::NewSubject | On::EachItem(_) | On::Other(_) => Term::Bool(true),
    };
    Ok(Term::All(vec![when, has_record]))
}

/// Simplifies each demand by what the others require, until none changes.
fn settle(mut known: Known, demands: Vec<&Demand>) -> Prospect {
    // For each demand, the plain tests that it requires, and the choices that it leaves.
    let mut parts: Vec<_> = demands.iter().map(|demand| (Vec::new(), vec![demand.term.clone()])).collect();
    let mut learnt = true;
    while std::mem::take(&mut learnt) {
        for (demand, (tests, choices)) in demands.iter().zip(&mut parts) {
            let mut waiting = std::collections::VecDeque::from(std::mem::take(choices));
            while let Some(term) = waiting.pop_front() {
                match known.simplify(&term) {
                    Term::Bool(true) => {}
                    Term::Bool(false) => return Prospect::Impossible(vec![demand.source.clone()]),
                    Term::All(terms) => terms.into_iter().rev().for_each(|term| waiting.push_front(term)),
                    choice @ Term::Any(_) => choices.push(choice),
                    test => {
                        known.assume(&test);
                        tests.push(test);
                        learnt = true;
                    }
                }
            }
        }
    }
    let mut earlier: Vec<Term> = Vec::new();
    for (_, choices) in &mut parts {
        choices.retain(|choice| !earlier.iter().any(|narrower| offers_all_of(choice, narrower)));
        earlier.extend(choices.iter().cloned());
    }
    if !can_hold(&Term::All(earlier)) {
        let open = demands.iter().zip(&parts).filter(|(_, (_, choices))| !choices.is_empty());
        return Prospect::Impossible(open.map(|(demand, _)| demand.source.clone()).collect());
    }
    let condition = |(demand, (tests, choices)): (&Demand, (Vec<Term>, Vec<Term>))| {
        let term = Known::default().simplify(&Term::All([tests, choices].concat()));
        (term != Term::Bool(true)).then(|| Condition {
            text: words::sentence(&term),
            cedar: term.cedar(),
            source: demand.source.clone(),
        })
    };
    Prospect::Possible(demands.into_iter().zip(parts).filter_map(condition).collect())
}

/// Whether a choice has every option of a narrower one, and so adds nothing to it.
fn offers_all_of(choice: &Term, narrower: &Term) -> bool {
    matches!((choice, narrower), (Term::Any(wide), Term::Any(narrow)) if narrow.iter().all(|option| wide.contains(option)))
}
