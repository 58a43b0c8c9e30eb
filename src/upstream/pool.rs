//! The running upstreams: started on first use, capped in number, and stopped when idle.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection::{Connection, Life};
use super::place::Place;
use crate::error::Result;

const POLL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Pool(Mutex<State>);

#[derive(Default)]
struct State {
    /// The slot that each place's next call uses. A call holds its slot, so one held only here is idle.
    current: HashMap<PathBuf, Arc<Slot>>,
    /// Every slot whose process may still run, including those on their way out.
    alive: Vec<(Place, Life)>,
}

pub struct Slot {
    place: Place,
    life: Life,
    connection: OnceCell<Result<Connection>>,
    used: Mutex<Instant>,
}

enum Seat {
    Taken(Arc<Slot>),
    /// Free once this idle slot has ended.
    After(Arc<Slot>),
    None,
}

impl Pool {
    /// The place's slot. At the cap it replaces the longest idle, or waits for one to be idle.
    pub async fn slot(&self, place: &Place) -> Arc<Slot> {
        loop {
            let seat = self.0.lock().seat(place);
            match seat {
                Seat::Taken(slot) => return slot,
                Seat::After(idle) => idle.end().await,
                Seat::None => tokio::time::sleep(POLL).await,
            }
        }
    }

    /// Later calls get a new process. This one stops when its calls in flight have ended.
    pub fn retire(&self, slot: &Arc<Slot>) {
        self.0.lock().current.retain(|_, current| !Arc::ptr_eq(current, slot));
    }

    pub fn stop_idle(&self) {
        let wanted = |slot: &Arc<Slot>| slot.used.lock().elapsed() < slot.place.upstream.idle;
        self.0.lock().current.retain(|_, slot| Arc::strong_count(slot) > 1 || wanted(slot));
    }

    pub async fn close(&self) {
        let alive = std::mem::take(&mut self.0.lock().alive);
        futures::future::join_all(alive.iter().map(|(_, life)| life.end())).await;
    }
}

impl State {
    fn seat(&mut self, place: &Place) -> Seat {
        match self.current.get(&place.key) {
            Some(slot) if slot.serves(place) => return Seat::Taken(Arc::clone(slot)),
            _ => self.current.remove(&place.key),
        };
        self.alive.retain(|(_, life)| !life.stop.is_cancelled() || !life.processes.is_empty());
        if self.alive.iter().filter(|(other, _)| other.server == place.server).count()
            < place.upstream.max_processes
        {
            let life = Life { stop: CancellationToken::new(), processes: TaskTracker::new() };
            self.alive.push((place.clone(), life.clone()));
            let slot = Arc::new(Slot {
                place: place.clone(),
                life,
                connection: OnceCell::new(),
                used: Instant::now().into(),
            });
            self.current.insert(place.key.clone(), Arc::clone(&slot));
            return Seat::Taken(slot);
        }
        let idle = self
            .current
            .values()
            .filter(|slot| slot.place.server == place.server && Arc::strong_count(slot) == 1);
        let oldest = idle.min_by_key(|slot| *slot.used.lock()).map(|slot| slot.place.key.clone());
        oldest.and_then(|key| self.current.remove(&key)).map_or(Seat::None, Seat::After)
    }
}

impl Slot {
    /// Calls that arrive while it starts share the one attempt, and its failure.
    pub async fn connection(&self) -> Result<&Connection> {
        let connection = self.connection.get_or_init(|| Connection::open(&self.place, &self.life)).await;
        connection.as_ref().map_err(Clone::clone)
    }

    /// Whether the project's files have been read again since it was started.
    pub fn predates(&self, place: &Place) -> bool {
        !Arc::ptr_eq(&self.place.upstream, &place.upstream)
    }

    pub fn touch(&self) {
        *self.used.lock() = Instant::now();
    }

    /// Stops the process, and waits until it is gone.
    pub async fn end(&self) {
        self.life.end().await;
    }

    fn serves(&self, place: &Place) -> bool {
        let sound = self.connection.get().is_none_or(|opened| opened.as_ref().is_ok_and(Connection::is_open));
        sound && self.place.upstream == place.upstream
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.life.stop.cancel();
    }
}

impl Life {
    async fn end(&self) {
        self.stop.cancel();
        self.processes.close();
        self.processes.wait().await;
    }
}
