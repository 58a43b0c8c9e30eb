//! Blocking, exporting and erasing an account or a whole tenant.

mod archive;
mod folders;

use std::marker::PhantomData;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::gate::{Authorized, Operation, Registry, Whole, WritingCall};
use crate::model::catalog::Declaration;
use crate::model::identity::{Account, TenantId, UserId};
use crate::model::records::chain::Pruning;
use crate::model::records::holder::Holder;
use crate::store::{AuditFilter, Lock, Volume};
use crate::system::process::leftovers;

pub fn register(registry: &mut Registry) -> Result<()> {
    add::<AnAccount>(registry)?;
    add::<ATenant>(registry)
}

fn add<W: Who>(registry: &mut Registry) -> Result<()> {
    registry.add::<Block<W>>()?;
    registry.add::<Unblock<W>>()?;
    registry.add::<Export<W>>()?;
    registry.add::<Erase<W>>()
}

/// The arguments that name a holder.
trait Who: Serialize + DeserializeOwned + JsonSchema + 'static {
    /// Of its block, unblock, export and erase.
    const NAMES: [&'static str; 4];

    fn holder(self) -> Holder;
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct AnAccount {
    /// The user's id.
    user: UserId,
    /// Their tenant. Without it, the account that has none.
    tenant: Option<TenantId>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct ATenant {
    /// The tenant's id.
    tenant: TenantId,
}

impl Who for AnAccount {
    const NAMES: [&'static str; 4] =
        ["animus.account.block", "animus.account.unblock", "animus.account.export", "animus.account.erase"];

    fn holder(self) -> Holder {
        Holder::Account(Account { user_id: self.user, tenant_id: self.tenant })
    }
}

impl Who for ATenant {
    const NAMES: [&'static str; 4] =
        ["animus.tenant.block", "animus.tenant.unblock", "animus.tenant.export", "animus.tenant.erase"];

    fn holder(self) -> Holder {
        Holder::Tenant(self.tenant)
    }
}

fn audit_filter(holder: &Holder) -> AuditFilter<'_> {
    let (user, tenant) = match holder {
        Holder::Account(account) => (Some(account.user_id()), account.tenant_id().unwrap_or_default()),
        Holder::Tenant(tenant) => (None, &**tenant),
    };
    AuditFilter { user, tenant: Some(tenant), ..AuditFilter::default() }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Named<W> {
    #[serde(flatten)]
    who: W,
}

#[derive(Serialize, JsonSchema)]
struct Blocked {
    /// False if it already was as asked.
    changed: bool,
    /// They read as paused, and can be resumed after an unblock.
    workflows_stopped: usize,
}

/// A runner whose lease is gone ends its phase, on whichever host it is.
fn block(cx: &mut WritingCall, holder: &Holder) -> Result<Blocked> {
    let store = cx.store()?;
    let changed = store.block(holder, cx.now())?;
    let mut running = store.workflows_of(holder)?;
    running.retain(|workflow| workflow.status.is_active());
    running.iter().try_for_each(|workflow| store.stop_workflow(&workflow.id))?;
    cx.commit_then_act(|_| {
        running.iter().for_each(leftovers::end_phase);
        Ok(Blocked { changed, workflows_stopped: running.len() })
    })
}

struct Block<W>(PhantomData<W>);

impl<W: Who> Operation for Block<W> {
    const DECLARATION: Declaration = Declaration::new(
        W::NAMES[0],
        "Deny all of their calls from the next on, and stop their running workflows.",
    )
    .operator_only()
    .destructive()
    .idempotent();
    type Context = WritingCall;
    type Input = Named<W>;
    type Output = Blocked;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Blocked> {
        block(cx, &call.into_input().who.holder())
    }
}

struct Unblock<W>(PhantomData<W>);

#[derive(Serialize, JsonSchema)]
struct Unblocked {
    /// False if there was no such block. An account's block and its tenant's are apart.
    changed: bool,
}

impl<W: Who> Operation for Unblock<W> {
    const DECLARATION: Declaration =
        Declaration::new(W::NAMES[1], "Lift a block.").operator_only().idempotent();
    type Context = WritingCall;
    type Input = Named<W>;
    type Output = Unblocked;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Unblocked> {
        Ok(Unblocked { changed: cx.store()?.unblock(&call.into_input().who.holder())? })
    }
}

struct Export<W>(PhantomData<W>);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ExportInput<W> {
    #[serde(flatten)]
    who: W,
    /// The tar file to make. It must not exist.
    file: PathBuf,
}

impl<W: Who> Operation for Export<W> {
    const DECLARATION: Declaration =
        Declaration::new(W::NAMES[2], "Write all that is held of them to one archive.")
            .operator_only()
            .positional(&["file"]);
    type Context = WritingCall;
    type Input = ExportInput<W>;
    type Output = archive::Exported;
    type Target = Whole;

    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<archive::Exported> {
        let ExportInput { who, file } = call.into_input();
        let holder = who.holder();
        cx.commit_then_act(|gate| {
            gate.store().check_volume(Volume::State)?;
            archive::write(gate, &holder, audit_filter(&holder), &file)
        })
    }
}

struct Erase<W>(PhantomData<W>);

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct EraseInput<W> {
    #[serde(flatten)]
    who: W,
    /// Confirms it. Nothing can be brought back.
    #[serde(default)]
    yes: bool,
}

#[derive(Serialize, JsonSchema)]
struct Erased {
    folders: usize,
    rows: usize,
    audit_records: usize,
    /// The kept rule sets whose text has their id in it. These stay, as the record of what decided.
    named_by_rule_sets: Vec<String>,
}

impl<W: Who> Operation for Erase<W> {
    const DECLARATION: Declaration = Declaration::new(
        W::NAMES[3],
        "Block them, and remove all that is held of them. It can be run again.",
    )
    .operator_only()
    .destructive()
    .idempotent();
    type Context = WritingCall;
    type Input = EraseInput<W>;
    type Output = Erased;
    type Target = Whole;

    /// Folders are found through the rows and the audit trail, so they go first.
    fn run(cx: &mut WritingCall, call: Authorized<Self>) -> Result<Erased> {
        let EraseInput { who, yes } = call.into_input();
        if !yes {
            return Err(Error::invalid("this cannot be undone, so it needs --yes; nothing was changed"));
        }
        let holder = who.holder();
        block(cx, &holder)?;
        cx.store()?.note_erased(&holder)?;
        let own = cx.commit_now()?;
        cx.commit_then_act(|gate| {
            let (store, filter) = (gate.store(), audit_filter(&holder));
            store.check_volume(Volume::State)?;
            let folders = folders::remove(gate, &holder, filter)?;
            let rows = store.change(Lock::Project, |store| store.erase_holdings(&holder))?;
            store.seal_audit()?;
            let audit_records = store.prune_audit(filter, Pruning::Records, own)?;
            let id = filter.user.or(filter.tenant).unwrap_or_default();
            let named_by_rule_sets = store.read()?.rule_sets_naming(id)?;
            store.scrub().map(|()| Erased { folders, rows, audit_records, named_by_rule_sets })
        })
    }
}
