//! What a client is told outside its requests: that a list or a resource has changed.

use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use serde_json::{Value, json};

use super::changes::Changes;
use super::incoming::{Incoming, Peer};
use super::server::{SUBSCRIPTIONS, Server};
use super::subscriptions::{self, Subscription, Updated};
use crate::base::json::Object;
use crate::model::config::upstream::Served;
use crate::model::identity::Caller;
use crate::system::rpc;

/// Each list, with the word for it in a method and in a request to listen.
const LISTS: [(Served, &str); 3] =
    [(Served::Tools, "tools"), (Served::Prompts, "prompts"), (Served::Resources, "resources")];

type Notices = BoxStream<'static, (String, Value)>;

pub fn of_session(
    server: &Arc<Server>,
    caller: &Arc<Caller>,
    peer: &Peer,
    changes: Changes,
) -> impl Stream<Item = Vec<u8>> + Send + use<> {
    let lists: Vec<_> = LISTS.into_iter().filter(|(list, _)| is_served(server, *list)).collect();
    let address =
        subscriptions::updates_of(caller, peer).ok().filter(|_| is_served(server, Served::Resources));
    let mailboxes = Arc::clone(&server.mailboxes);
    let opened =
        stream::once(async move { mailboxes.open(&address?).await.ok() }).filter_map(std::future::ready);
    let updates = opened.flat_map(|mailbox| {
        stream::unfold(mailbox, |mut mailbox| async move { Some((mailbox.next().await, mailbox)) })
    });
    let notices =
        stream::select(list_changes(server, caller, changes, &lists), shown(server, caller, updates));
    notices.map(|(method, params)| line(&method, &params))
}

/// For `subscriptions/listen`: what the client will hear of, and then each such notice.
pub fn of_request(server: &Arc<Server>, incoming: Incoming) -> impl Stream<Item = Vec<u8>> + Send + use<> {
    let (server, changes) = (Arc::clone(server), server.changes());
    let tag = json!({rpc::META_SUBSCRIPTION: incoming.request.id});
    let opening = async move {
        let wanted = &incoming.request.params["notifications"];
        let key = |word: &str| format!("{word}ListChanged");
        let lists: Vec<_> = LISTS
            .into_iter()
            .filter(|(list, word)| wanted[key(word)] == true && is_served(&server, *list))
            .collect();
        let mut accepted: Object = lists.iter().map(|(_, word)| (key(word), true.into())).collect();
        let uris =
            wanted["resourceSubscriptions"].as_array().filter(|_| is_served(&server, Served::Resources));
        let mut opened = Vec::new();
        for uri in uris.into_iter().flatten().take(SUBSCRIPTIONS.max) {
            opened.extend(Subscription::open(&server, &incoming, uri).await.ok());
        }
        if !opened.is_empty() {
            accepted.insert(
                "resourceSubscriptions".to_owned(),
                opened.iter().map(|it| it.uri.as_str()).collect(),
            );
        }
        let updates = stream::select_all(opened.into_iter().map(|subscription| {
            stream::unfold(subscription, |mut it| async move { Some((it.next().await?, it)) }).boxed()
        }));
        let caller = &incoming.caller;
        let later =
            stream::select(list_changes(&server, caller, changes, &lists), shown(&server, caller, updates));
        let first =
            ("notifications/subscriptions/acknowledged".to_owned(), json!({"notifications": accepted}));
        stream::iter([first]).chain(later)
    };
    stream::once(opening).flatten().map(move |(method, mut params)| {
        params["_meta"] = tag.clone();
        line(&method, &params)
    })
}

fn is_served(server: &Server, list: Served) -> bool {
    list == Served::Tools || server.gate.rules().is_ok_and(|rules| rules.config.serves(list))
}

fn list_changes(server: &Server, caller: &Caller, rules: Changes, lists: &[(Served, &str)]) -> Notices {
    let notice = |(_, word): &(Served, &str)| (format!("notifications/{word}/list_changed"), json!({}));
    let all: Vec<_> = lists.iter().map(notice).collect();
    let of_rules = rules.each().flat_map(move |()| stream::iter(all.clone()));
    match lists.iter().find(|(list, _)| *list == Served::Resources).map(notice) {
        None => of_rules.boxed(),
        Some(notice) => {
            let of_upstreams = Changes::of(server.gate.resource_changes(caller)).each();
            stream::select(of_rules, of_upstreams.map(move |()| notice.clone())).boxed()
        }
    }
}

fn shown(
    server: &Server,
    caller: &Arc<Caller>,
    updates: impl Stream<Item = Updated> + Send + 'static,
) -> Notices {
    let (gate, caller) = (server.gate.share(), Arc::clone(caller));
    let uris = updates.filter_map(move |updated| updated.shown_to(gate.share(), Arc::clone(&caller)));
    uris.map(|uri| ("notifications/resources/updated".to_owned(), json!({"uri": uri}))).boxed()
}

fn line(method: &str, params: &Value) -> Vec<u8> {
    rpc::notification(method, params).unwrap_or_default()
}
