//! How an upstream's elicitations and updates reach the client that they are for.

use tokio::sync::{mpsc, oneshot};

use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::system::rpc::Modes;

/// The parameters of an elicitation, and where its result goes.
pub struct Elicitation {
    pub params: Object,
    pub answer: oneshot::Sender<Result<Object>>,
}

pub type Elicitations = mpsc::UnboundedReceiver<Elicitation>;

/// Puts elicitations to the client of one call.
#[derive(Clone)]
pub struct Asker {
    pub modes: Modes,
    elicitations: mpsc::UnboundedSender<Elicitation>,
}

/// What has changed of a resource that a client has subscribed to.
pub enum Update {
    Whole,
    /// The resource with this URI, which is below it.
    Part(String),
}

/// A subscription lasts until its receiver is dropped, or its upstream's connection ends.
pub type Updates = mpsc::Sender<Update>;

impl Asker {
    pub fn new(modes: Modes) -> (Self, Elicitations) {
        let (elicitations, asked) = mpsc::unbounded_channel();
        (Self { modes, elicitations }, asked)
    }

    pub async fn ask(&self, params: Object) -> Result<Object> {
        let (answer, answered) = oneshot::channel();
        let ended = || Error::unavailable("the call ended before its client answered");
        self.elicitations.send(Elicitation { params, answer }).map_err(|_| ended())?;
        answered.await.map_err(|_| ended())?
    }
}
