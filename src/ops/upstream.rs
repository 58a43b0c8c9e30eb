//! Listing and pinning upstream servers.

use crate::error::Result;
use crate::gate::Registry;

pub fn register(_registry: &mut Registry) -> Result<()> {
    Ok(())
}
