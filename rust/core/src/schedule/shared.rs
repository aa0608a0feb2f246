//! What all the tasks of one load share.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::clock;
use crate::load::Load;
use crate::panics::Panics;
use crate::record::meter::Meter;
use crate::schedule::crew::{Crew, Worker};
use crate::schedule::dispatcher::Dispatcher;
use crate::schedule::streams::Stream;
use crate::transport::target::Target;

/// A load passes through these in order, and may skip any.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Connecting,
    Sending,
    /// Open requests finish.
    Stopping,
    Ended,
}

pub struct Shared {
    pub targets: Vec<Arc<Target>>,
    pub load: Load,
    pub meter: Arc<Meter>,
    pub crew: Crew,
    pub dispatcher: Dispatcher,
    pub panics: Panics,
    /// For a load that starts with others.
    pub start_ns: watch::Sender<Option<i64>>,
    phase: watch::Sender<Phase>,
}

impl Shared {
    pub fn new(targets: Vec<Arc<Target>>, load: Load) -> Self {
        let meter = Arc::<Meter>::default();
        Self {
            crew: Crew::new(load.max_workers.max(1), targets.len()),
            dispatcher: Dispatcher::new(&load, targets.len(), meter.clone()),
            targets,
            start_ns: watch::Sender::new(None),
            load,
            meter,
            panics: Panics::default(),
            phase: watch::Sender::new(Phase::Connecting),
        }
    }

    /// The worker that should run a stream, which is now on `current`. A closed loop's streams are
    /// dealt round the workers. In a schedule, each conversation stays with the one that started it.
    pub fn home_of<'a>(&'a self, stream: &Stream, current: &'a Worker) -> &'a Worker {
        match self.load.scheduled {
            true => current,
            false => self.crew.dealt(stream.index),
        }
    }

    pub fn advance_to(&self, phase: Phase) {
        self.phase.send_modify(|current| {
            if *current < phase {
                *current = phase;
            }
        });
    }

    pub async fn reached(&self, phase: Phase) {
        // It fails only without a sender, and `self` holds that.
        let _ = self
            .phase
            .subscribe()
            .wait_for(|&current| current >= phase)
            .await;
    }

    pub fn stop_sending(&self) {
        self.dispatcher.stop();
        self.advance_to(Phase::Stopping);
    }

    /// Wakes the users of a closed loop from pauses that no request could follow.
    pub fn stop_if_spent(&self) {
        if !self.load.scheduled && self.dispatcher.is_spent() {
            self.stop_sending();
        }
    }

    /// Waits until a request is due, and returns whether it is still wanted.
    ///
    /// A closed loop's stop rule is asked only then. Asked sooner, it would count requests that lie
    /// far ahead, and the load would linger for them after the other users had gone.
    pub async fn wait_to_send(&self, due_ns: i64) -> bool {
        if self.load.scheduled {
            return self.dispatcher.admit(due_ns) && self.pause(clock::until(due_ns)).await;
        }
        if !clock::until(due_ns).is_zero() {
            self.stop_if_spent();
            if let Some(end_ns) = self.dispatcher.end_ns().filter(|&end_ns| end_ns < due_ns) {
                self.pause(clock::until(end_ns)).await;
                self.stop_if_spent();
            }
        }
        let is_wanted = self.pause(clock::until(due_ns)).await && self.dispatcher.admit(due_ns);
        if !is_wanted {
            self.stop_sending();
        }
        is_wanted
    }

    /// Returns false if sending stopped first.
    pub async fn pause(&self, length: Duration) -> bool {
        if length.is_zero() {
            return *self.phase.borrow() < Phase::Stopping;
        }
        tokio::time::timeout(length, self.reached(Phase::Stopping))
            .await
            .is_err()
    }
}
