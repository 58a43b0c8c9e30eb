//! Only Linux gives notice of changed files here. Elsewhere the regular reading finds them.

use crate::model::config::Project;
use crate::policy::stamps::Stamps;

pub enum Notices {}

impl Notices {
    pub fn start() -> Option<Self> {
        None
    }

    pub fn any(&self) -> bool {
        match *self {}
    }

    pub fn take(&self) {
        match *self {}
    }

    pub fn dealt_with(&self) {
        match *self {}
    }

    pub fn watch(&self, _: &Project, _: &Stamps) {
        match *self {}
    }
}
