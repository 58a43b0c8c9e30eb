use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::acting::Holder;
use super::via::Via;
use super::*;
use crate::base::newtypes::ClosedSet;

/// Few characters, all of them special to some encoding, so that near-collisions are common.
const ID: &str = "[aA%/2F5:é ]{0,4}[aA%/2F5]";
const NAME: &str = "[a-c-]{1,3}";

fn actor() -> impl Strategy<Value = Actor> {
    (ID, proptest::option::of(ID))
        .prop_map(|(user, tenant)| Actor::new(&user, tenant.as_deref(), &["x"]).unwrap())
}

fn origin() -> impl Strategy<Value = Origin> {
    proptest::sample::select(Origin::ALL)
}

fn scope() -> impl Strategy<Value = Option<String>> {
    proptest::option::of("| |[a-c]|schedule:[a-c]|mail:[a-c]|agent-user:[a-c]")
}

fn identity() -> impl Strategy<Value = ActingIdentity> {
    let steps = proptest::collection::vec(prop_oneof![NAME.prop_map(Ok), scope().prop_map(Err)], 0..5);
    (actor(), proptest::option::of(NAME), origin(), steps).prop_map(|(actor, agent, origin, steps)| {
        let start = match agent {
            Some(name) => ActingIdentity::agent(actor, &name, origin).unwrap(),
            None => ActingIdentity::person(actor, origin),
        };
        steps.into_iter().fold(start, |identity, step| match step {
            Ok(hop) => identity.with_hop(&hop).unwrap(),
            Err(scope) => identity.with_grant_scope(scope.as_deref()).unwrap(),
        })
    })
}

fn decode(key: &str) -> (Option<String>, String) {
    let part = |text: &str| text.replace("%2F", "/").replace("%25", "%");
    let (tenant, user) = key.split_once('/').unwrap();
    assert!(!user.contains('/'));
    ((!tenant.is_empty()).then(|| part(tenant)), part(user))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, cases: 512, ..ProptestConfig::default() })]

    #[test]
    fn no_two_accounts_share_a_cedar_id_or_a_partition(one in actor(), other in actor()) {
        let (one, other) = (one.account(), other.account());
        // A key that can be decoded cannot be shared with any other pair, drawn or not.
        prop_assert_eq!(decode(&one.key()), (one.tenant_id().map(str::to_owned), one.user_id().to_owned()));
        prop_assert_eq!(one == other, one.key() == other.key());
        prop_assert_eq!(one == other, one.folder_name() == other.folder_name());
    }

    #[test]
    fn constructors_set_the_stated_parts(actor in actor(), name in NAME, origin in origin()) {
        let person = ActingIdentity::person(actor.clone(), origin);
        prop_assert_eq!(person.on_behalf_of(), Some(actor.account()));
        prop_assert_eq!((person.calling_agent(), person.grant_scope(), person.origin()), (None, None, origin));
        prop_assert_eq!(ActingIdentity::external(actor.clone()), ActingIdentity::person(actor.clone(), Origin::ExternalMcp));

        let agent = ActingIdentity::agent(actor.clone(), &name, origin).unwrap();
        prop_assert_eq!((agent.on_behalf_of(), agent.subject(), agent.origin()), (None, actor.account(), origin));
        prop_assert_eq!(agent.chain().collect::<Vec<_>>(), [&name]);
        prop_assert_eq!(agent.grant_scope().unwrap(), format!("agent-user:{name}"));
    }

    #[test]
    fn a_hop_grows_the_chain_and_takes_the_scope_unless_a_source_has_it(before in identity(), name in NAME) {
        let after = before.clone().with_hop(&name).unwrap();
        prop_assert!(after.chain().eq(before.chain().chain([&*name])));
        prop_assert_eq!(after.calling_agent(), Some(&*name));
        prop_assert_eq!((after.subject(), after.origin()), (before.subject(), before.origin()));
        let kept = before.grant_scope().filter(|scope| scope.contains(':'));
        prop_assert_eq!(after.grant_scope(), kept.or(Some(&name)));
        prop_assert_eq!(after.is_source_scope(), kept.is_some());
    }

    #[test]
    fn a_source_scope_makes_the_origin_unattended(before in identity(), scope in scope()) {
        let after = before.clone().with_grant_scope(scope.as_deref()).unwrap();
        let expected = match scope.as_deref().and_then(|scope| scope.split_once(':')) {
            Some(("schedule", _)) => Origin::Schedule,
            Some(_) => Origin::Source,
            None => before.origin(),
        };
        prop_assert_eq!(after.origin(), expected);
        prop_assert_eq!(after.grant_scope(), scope.as_deref().filter(|scope| !scope.trim().is_empty()));
        prop_assert!(after.chain().eq(before.chain()));
        prop_assert_eq!(after.subject(), before.subject());
    }

    #[test]
    fn bad_hops_are_refused(identity in identity(), name in "| |\t|[a-c]?:[a-c]?|a\n") {
        prop_assert!(ActingIdentity::agent(identity.actor().clone(), &name, Origin::Chat).is_err());
        prop_assert!(identity.with_hop(&name).is_err());
    }

    #[test]
    fn nobody_acts_for_someone_else(one in actor(), other in actor()) {
        let via = Via::direct(Origin::Chat).with_hop("a").unwrap();
        let made = |holder, person: Option<&Actor>, via: &Via| {
            ActingIdentity::new(one.clone(), holder, person.map(|person| person.account().clone()), via.clone()).is_ok()
        };
        prop_assert_eq!(made(Holder::Person, Some(&other), &via), one == other);
        prop_assert!(!made(Holder::Person, None, &via));
        prop_assert!(!made(Holder::Agent, Some(&other), &via));
        prop_assert!(!made(Holder::Agent, None, &Via::direct(Origin::Chat)));
        prop_assert!(made(Holder::Agent, None, &via));
    }

    #[test]
    fn a_pin_and_a_phases_flags_restore_the_same_caller(identity in identity(), name in NAME) {
        let caller = Caller::from(identity);
        let stored: StoredCaller = serde_json::from_str(&serde_json::to_string(&StoredCaller::of(&caller)).unwrap()).unwrap();
        prop_assert_eq!(&stored.caller().unwrap(), &caller);

        let phase = caller.with_hop(&name).unwrap();
        let flags = IdentityFlags::of(&phase);
        prop_assert_eq!(&flags.caller(Surface::Cli, None).unwrap(), &phase);
        prop_assert_eq!(&flags.caller(Surface::Cli, Some(&StoredCaller::of(&phase))).unwrap(), &phase);
    }
}

#[test]
fn only_schedules_and_sources_are_unattended() {
    let unattended: Vec<_> = Origin::ALL.iter().filter(|origin| origin.is_unattended()).collect();
    assert_eq!(unattended, [&Origin::Schedule, &Origin::Source]);
}
