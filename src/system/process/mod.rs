//! Child processes: phases, subject backends and upstream servers are all started and ended here.

mod child;
pub mod confine;
pub mod gateway_files;
pub mod leftovers;
mod locate;
mod open_files;
pub mod protect;
pub mod sandbox;
pub mod signals;

pub use child::{Child, IfGatewayDies, Pipes};
pub use locate::{locate, locate_on};
pub use open_files::raise_open_file_limit;
