//! The actions that a client asks about for its own tools.

pub const GROUP: &str = "animus.client";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientAction {
    Shell,
    Read,
    Write,
    Fetch,
    Other,
    Connect,
}

impl ClientAction {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Shell => "animus.client.shell",
            Self::Read => "animus.client.read",
            Self::Write => "animus.client.write",
            Self::Fetch => "animus.client.fetch",
            Self::Other => "animus.client.other",
            Self::Connect => "animus.client.connect",
        }
    }
}
