//! Child processes: phases, subject backends and upstream servers are all started and ended here.

mod child;
pub mod leftovers;

pub use child::{Child, IfGatewayDies, Pipes};
