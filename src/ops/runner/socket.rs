//! What a runner needs of a phase's socket to the gate, which a surface provides.

use crate::base::error::Result;
use crate::gate::Gate;
use crate::model::identity::Caller;
use crate::system::process::confine::FileRules;

/// A phase's way to the gate, with one fixed identity. It is served until it is dropped.
pub trait PhaseSocket {
    /// Lets a confined program use it.
    fn allow(&self, files: &mut FileRules);

    /// Lets a confined program find it, but not connect.
    fn allow_pin(&self, files: &mut FileRules);

    /// The value of [`PIN_VARIABLE`].
    fn pin(&self) -> String;
}

/// A socket is a surface, so the runner is handed the means to open one.
pub type OpenSocket = fn(&Gate, Caller) -> Result<Box<dyn PhaseSocket>>;
