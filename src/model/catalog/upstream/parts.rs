//! The requests of one call of an upstream's tool: one for each of its paths, destinations and items.

use std::cell::LazyCell;

use serde_json::Value;
use unicode_normalization::UnicodeNormalization;

use crate::base::error::{Error, Result};
use crate::base::limits::{self, Limit};
use crate::model::catalog::UpstreamTool;
use crate::model::catalog::arguments::values_at;
use crate::model::catalog::json_type::{Kind, Member};
use crate::model::config::upstream::Destinations;
use crate::model::records::access::{AccessRequest, HASH_KEY, PathFacts};
use crate::model::records::destination::links::links;
use crate::model::records::destination::{Address, AddressPattern, Destination};

const DESTINATIONS: Limit = Limit::new(256, "256 destinations");
const REQUESTS: Limit = Limit::new(1024, "1,024 combinations of paths, destinations and items");
/// Bounds the work of deciding a call: Cedar reads the whole input for each request.
const INPUT_READ: Limit = Limit::new(32 << 20, "32 MiB");

impl UpstreamTool {
    /// Every combination, so that a policy can judge a path by where it is going. `own_list` gives
    /// the account's known destinations, and is asked only if there is one to look up.
    pub fn requests(
        &self,
        whole: AccessRequest,
        paths: Vec<PathFacts>,
        own_list: impl FnOnce() -> Result<Vec<AddressPattern>>,
    ) -> Result<Vec<AccessRequest>> {
        let declared = self.upstream.destinations.as_ref();
        let destinations =
            declared.map(|declared| destinations(declared, &whole.input, own_list)).transpose()?;
        let destinations = destinations.unwrap_or_default();
        let items_of = |member: &Member| match &whole.input[&member.name] {
            Value::Array(items) => items.clone(),
            Value::Null => Vec::new(),
            one => vec![one.clone()],
        };
        let lists: Vec<_> = self.lists().into_iter().map(|member| (&member.name, items_of(member))).collect();

        let lengths = lists.iter().map(|(_, items)| items.len()).chain([destinations.len()]);
        let combinations = lengths.fold(1, |product: usize, length| product.saturating_mul(length.max(1)));
        if combinations > 1 {
            let count = combinations.saturating_mul(paths.len().max(1));
            REQUESTS.check("the call", count)?;
            INPUT_READ.check(
                "the call, once for each of its destinations and items,",
                count * whole.input.to_string().len(),
            )?;
        }
        let mut requests = crossed(vec![whole], &paths, |request, path| request.path = Some(path));
        requests = crossed(requests, &destinations, |request, destination| request.destination = destination);
        for (name, items) in lists {
            requests = crossed(requests, &items, |request, item| request.item[name] = item);
        }
        Ok(requests)
    }

    /// Whether its destinations or items are in something that the audit trail kept only as a hash.
    pub fn reads_a_hash(&self, input: &Value) -> bool {
        let destinations =
            self.upstream.destinations.iter().flat_map(|it| it.arguments.iter().chain(&it.in_text));
        let mut names = destinations.map(|name| &**name).chain(self.upstream.each.iter().map(String::as_str));
        names.any(|name| input[name.split('.').next().unwrap_or(name)].to_string().contains(HASH_KEY))
    }

    /// Its arguments that `each` names.
    pub(super) fn lists(&self) -> Vec<&Member> {
        match self.json_type().map(|json_type| &json_type.kind) {
            Ok(Kind::Object { members, .. }) => {
                members.iter().filter(|it| self.upstream.each.contains(&it.name)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The paths of an upstream that has no base folder. A default counts, since it is sent.
    pub fn remote_paths(&self, input: &Value) -> Result<Vec<PathFacts>> {
        let mut paths = Vec::new();
        for argument in self.upstream.paths.iter().flat_map(|paths| &paths.arguments) {
            for value in values_at(input, argument)?.into_iter().flatten() {
                limits::PATHS.check("the call", paths.len() + 1)?;
                let text =
                    value.as_str().ok_or_else(|| Error::invalid("it must be a path or a list of paths"));
                paths.push(text.and_then(remote_path).map_err(|error| error.within(argument))?);
            }
        }
        Ok(paths)
    }
}

/// A path without its dots. The server gets it as it was written, so whatever servers read in
/// different ways is refused.
pub fn remote_path(text: &str) -> Result<PathFacts> {
    limits::PATH.check("the path", text.len())?;
    let has_escapes = percent_encoding::percent_decode_str(text).decode_utf8_lossy() != text;
    if has_escapes || text.contains('\\') || text.contains(char::is_control) {
        return Err(Error::invalid(
            "a remote path cannot hold `\\`, a control character or an escape such as %2F",
        ));
    }
    let mut segments: Vec<String> = Vec::new();
    for step in text.split('/') {
        match step {
            "" | "." => {}
            ".." => drop(segments.pop().ok_or_else(|| Error::invalid("the path leads above its root"))?),
            name => segments.push(name.nfc().collect()),
        }
    }
    Ok(segments.into())
}

pub fn crossed<T: Clone>(
    requests: Vec<AccessRequest>,
    parts: &[T],
    set: impl Fn(&mut AccessRequest, T),
) -> Vec<AccessRequest> {
    if parts.is_empty() {
        return requests;
    }
    let with = |request: &AccessRequest, part: &T| {
        let mut request = request.clone();
        set(&mut request, part.clone());
        request
    };
    requests.iter().flat_map(|request| parts.iter().map(|part| with(request, part))).collect()
}

/// With no addressee, the data goes where no argument says. None stands for that, so that a known
/// link in the text cannot vouch for the call.
fn destinations(
    declared: &Destinations,
    input: &Value,
    own_list: impl FnOnce() -> Result<Vec<AddressPattern>>,
) -> Result<Vec<Option<Destination>>> {
    let own_list = LazyCell::new(own_list);
    let mut found: Vec<Destination> = Vec::new();
    let mut add = |argument: &str, address: Address| {
        if found.iter().any(|earlier| earlier.address == address) {
            return Ok(());
        }
        let is_on = |list: &[AddressPattern]| list.iter().any(|pattern| pattern.matches(&address));
        let is_declared = is_on(&declared.known);
        let is_trusted = !is_declared && is_on(own_list.as_ref().map_err(Clone::clone)?);
        let known = is_declared || is_trusted;
        found.push(Destination {
            address,
            argument: argument.to_owned(),
            known,
            is_trusted,
            is_hashed: false,
        });
        DESTINATIONS.check("the call", found.len())
    };
    let mut has_addressee = false;
    for argument in &declared.arguments {
        for value in values_at(input, argument)?.into_iter().flatten().filter(|value| **value != "") {
            has_addressee = true;
            let addresses =
                value.as_str().map_or_else(|| vec![Address::other(&value.to_string())], Address::read);
            addresses.into_iter().try_for_each(|address| add(argument, address))?;
        }
    }
    for argument in &declared.in_text {
        let mut values: Vec<_> = values_at(input, argument)?.into_iter().flatten().collect();
        while let Some(value) = values.pop() {
            match value {
                Value::String(text) => links(text)?.into_iter().try_for_each(|link| add(argument, link))?,
                Value::Array(items) => values.extend(items),
                Value::Object(members) => values.extend(members.values()),
                _ => {}
            }
        }
    }
    Ok(found.into_iter().map(Some).chain((!has_addressee).then_some(None)).collect())
}
