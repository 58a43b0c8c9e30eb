//! Other MCP servers, behind the same pipeline.

use crate::gate::Handler;

pub fn proxy() -> Option<Box<dyn Handler>> {
    None
}
