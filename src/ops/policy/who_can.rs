//! Who can do an action.

use crate::error::Result;
use crate::gate::Registry;

pub fn register(_: &mut Registry) -> Result<()> {
    Ok(())
}
