//! The `policy` operations. Each reads its input, and leaves the work to `review`.

mod explain;
mod files;
mod history;
mod matrix;
mod proof;
mod release;
mod report;
mod suggest;
mod who_can;

use crate::base::error::{Error, Result};
use crate::gate::Registry;
use crate::model::identity::Actor;

pub fn register(registry: &mut Registry) -> Result<()> {
    registry.add::<files::Validate>()?;
    registry.add::<files::List>()?;
    registry.add::<files::Schema>()?;
    registry.add::<explain::Explain>()?;
    registry.add::<release::Test>()?;
    registry.add::<release::Apply>()?;
    registry.add::<release::ApplyConfig>()?;
    registry.add::<matrix::ShowMatrix>()?;
    registry.add::<proof::Prove>()?;
    registry.add::<proof::Diff>()?;
    registry.add::<explain::ReplayAudit>()?;
    registry.add::<suggest::Suggest>()?;
    registry.add::<report::WriteReport>()?;
    registry.add::<history::ShowHistory>()?;
    registry.add::<history::ShowHash>()?;
    who_can::register(registry)
}

fn default_owner() -> String {
    "acme/alice".to_owned()
}

/// Reads `--as`. It is text, so that `null` is refused and never taken for the operator.
fn actor(text: &str) -> Result<Actor> {
    let actor = match text.split_once('/') {
        Some((tenant, user)) if !text.trim_start().starts_with('{') => {
            Actor::new(user, Some(tenant).filter(|tenant| !tenant.is_empty()), &[])
        }
        _ => Actor::from_json(text),
    };
    actor.map_err(|error: Error| error.within("`as` is TENANT/USER or an actor's JSON"))
}
