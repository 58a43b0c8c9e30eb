//! Each connection of a run as a call of the gate.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quick_cache::sync::Cache;
use serde_json::{Value, json};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::Mutex;

use crate::base::error::{Error, Result};
use crate::gate::{Call, Gate};
use crate::model::catalog::client_action::ClientAction;
use crate::model::config::run::HostAndPort;
use crate::model::identity::Caller;
use crate::model::records::audit::AuditKind;
use crate::model::records::conversation::{ConversationKey, LabelName};
use crate::model::records::interaction::InteractionId;
use crate::store::Awaited;
use crate::system::local_address::is_local;

pub const CONNECT: &str = ClientAction::Connect.name();
/// How long a held connection stays open for a person's answer.
const WAIT: Duration = Duration::from_secs(10 * 60);
const MOST_DESTINATIONS: usize = 4096;

pub struct Connections {
    gate: Gate,
    caller: Arc<Caller>,
    run: String,
    pub local: Vec<HostAndPort>,
    /// A destination's connections are decided one at a time, so that one answer serves them all.
    holds: Cache<HostAndPort, Arc<Mutex<Holds>>>,
}

#[derive(Default)]
struct Holds {
    latest: Option<InteractionId>,
    /// The one that a connection has gone through on. The gate checks that a person allowed it.
    passed: Option<InteractionId>,
}

/// An allowed connection, with what its decision rested on.
pub struct Allowed {
    arguments: Value,
    grounds: Grounds,
}

#[derive(PartialEq, Eq)]
struct Grounds {
    rule_set: String,
    labels: BTreeSet<LabelName>,
    is_blocked: bool,
}

impl Connections {
    pub fn new(gate: &Gate, caller: Arc<Caller>, local: Vec<HostAndPort>) -> Self {
        let run = uuid::Uuid::now_v7().to_string();
        Self { gate: gate.share(), caller, run, local, holds: Cache::new(MOST_DESTINATIONS) }
    }

    /// Decides, looks the name up only then, and connects to an address that it has checked.
    pub async fn open(&self, to: &HostAndPort) -> Result<(TcpStream, Allowed)> {
        let is_unlisted_local = |address: IpAddr| is_local(address) && !self.local.contains(to);
        let allowed = self.decide(to, to.literal_address().is_some_and(is_unlisted_local)).await?;
        let unreachable = |error| Error::unavailable(format!("cannot connect to {to}: {error}"));
        let addresses = Vec::from_iter(lookup_host(to.to_string()).await.map_err(unreachable)?);
        if addresses.iter().any(|address| is_unlisted_local(address.ip())) {
            self.decide(to, true).await?;
        }
        Ok((TcpStream::connect(&*addresses).await.map_err(unreachable)?, allowed))
    }

    /// Fails if the labels, the rules or a block have changed, and the connection is no longer allowed.
    pub async fn check_again(&self, allowed: &Mutex<Allowed>) -> Result<()> {
        let mut allowed = allowed.lock().await;
        let grounds = self.grounds().await?;
        if grounds != allowed.grounds {
            let (gate, caller) = (self.gate.share(), Arc::clone(&self.caller));
            let call = Call::new(AuditKind::Cli, CONNECT, Ok(allowed.arguments.clone()));
            let tried = move || gate.read_only().dry_run(&caller, call, gate.rules()?);
            self.gate.on_handler_thread(&self.caller, tried).await??.error.map_or(Ok(()), Err)?;
            allowed.grounds = grounds;
        }
        Ok(())
    }

    async fn decide(&self, to: &HostAndPort, local: bool) -> Result<Allowed> {
        let holds = self.holds.get_or_insert_with(to, || Ok::<_, Error>(Arc::default()))?;
        let mut holds = holds.lock().await;
        let mut arguments = json!({
            "host": to.host.to_string(), "port": to.port, "run": self.run, "local": local, "hold": holds.passed,
        });
        let mut may_wait = true;
        loop {
            let grounds = self.grounds().await?;
            let call = Call::new(AuditKind::Cli, CONNECT, Ok(arguments.clone()));
            let Err(error) = self.gate.submit(Arc::clone(&self.caller), call).await else {
                holds.passed = holds.latest.clone();
                arguments["hold"] = json!(holds.passed);
                return Ok(Allowed { arguments, grounds });
            };
            let hold = error.details().and_then(|details| details["interaction_id"].as_str()?.parse().ok());
            let Some(hold) = hold.filter(|_| std::mem::take(&mut may_wait)) else { return Err(error) };
            let awaited = Awaited::Answer(holds.latest.insert(hold).clone());
            self.gate.wait_for(awaited, Instant::now() + WAIT).await?;
        }
    }

    async fn grounds(&self) -> Result<Grounds> {
        let (gate, caller) = (self.gate.share(), Arc::clone(&self.caller));
        let read = move || {
            let (rules, store) = (gate.rules()?, gate.store().read()?);
            let conversation = store.conversation(&ConversationKey::of(&caller))?;
            Ok(Grounds {
                rule_set: rules.rule_set_hash.clone(),
                labels: conversation.into_iter().flat_map(|(found, _)| found.labels.into_keys()).collect(),
                is_blocked: store.restrictions(caller.account(), CONNECT)?.is_blocked,
            })
        };
        self.gate.on_handler_thread(&self.caller, read).await?
    }
}
