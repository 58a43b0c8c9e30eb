//! How a command reaches the gate: in this process, or through the socket that it has inherited.

use std::path::Path;

use crate::base::error::Result;
use crate::gate::{Call, Gate, Reply};
use crate::model::identity::Caller;
use crate::surfaces::socket::SocketClient;

pub enum Connection {
    Direct(Gate, Box<Caller>),
    Socket(Box<SocketClient>),
}

impl Connection {
    pub fn invoke(&self, call: Call) -> Result<Reply> {
        match self {
            Self::Direct(gate, caller) => gate.invoke(caller, call),
            Self::Socket(client) => client.invoke(call),
        }
    }

    /// The working folder of the `animus run` that this process is part of.
    pub fn run_folder(&self) -> Option<&Path> {
        match self {
            Self::Direct(..) => None,
            Self::Socket(client) => client.run_folder(),
        }
    }
}
