//! How an upstream's questions and updates reach the client that they are for.

use tokio::sync::{mpsc, oneshot};

use crate::base::error::{Error, Result};
use crate::base::json::Object;
use crate::system::rpc::Modes;

/// The parameters of an elicitation, and where its result goes.
pub struct Question {
    pub params: Object,
    pub answer: oneshot::Sender<Result<Object>>,
}

pub type Questions = mpsc::UnboundedReceiver<Question>;

/// Puts questions to the client of one call.
#[derive(Clone)]
pub struct Asker {
    pub modes: Modes,
    questions: mpsc::UnboundedSender<Question>,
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
    pub fn new(modes: Modes) -> (Self, Questions) {
        let (questions, asked) = mpsc::unbounded_channel();
        (Self { modes, questions }, asked)
    }

    pub async fn ask(&self, params: Object) -> Result<Object> {
        let (answer, answered) = oneshot::channel();
        let ended = || Error::unavailable("the call ended before its client answered");
        self.questions.send(Question { params, answer }).map_err(|_| ended())?;
        answered.await.map_err(|_| ended())?
    }
}
