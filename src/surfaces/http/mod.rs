//! What any surface that is served over HTTP needs, in the order in which a request meets it:
//! the listener, the `origin` and `token` layers, and the `Limits` on what a caller may hold.

pub mod assertion_keys;
mod connections;
mod health;
mod hosted;
mod limits;
mod listener;
pub mod metrics;
pub mod origin;
mod quota;
mod refusal;
mod resource;
mod socket;
pub mod token;
mod workers;

pub use connections::{Activity, Busy};
pub use health::Health;
pub use hosted::{Hosted, status_of};
pub use limits::{Limits, Shares, counted, make_room_for};
pub use listener::{Listener, Routes};
pub use quota::{Quota, Share};
pub use refusal::{Refusal, single, with_error_body};
pub use resource::ProtectedResource;
pub use workers::Workers;
