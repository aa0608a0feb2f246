//! The step loop: it runs the scheduler against the clock and hands out the tokens.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io;
use std::rc::Rc;

use llmload_core::clock::now_ns;
use llmload_core::schedule::timer::Timer;
use tokio::sync::Notify;

use crate::config::Config;
use crate::pace::Pace;
use crate::scheduler::{Scheduler, Sequence};
use crate::stream::Stream;

/// The loop makes up for lateness, so that its rate stays true on a busy machine. Past this, it was paused.
const MAX_CATCH_UP_NS: i64 = 500_000_000;
/// With no pacing, one write carries this many steps; a write for each would make the server the limit.
const UNPACED_STEPS: usize = 128;

/// `None` stands for a request from someone else.
pub type Owner = Option<Stream>;

pub struct Engine {
    pub config: Config,
    pub scheduler: RefCell<Scheduler<Owner>>,
    pub requests: Cell<u64>,
    pub send_log: Option<Rc<File>>,
    lost_a_client: Cell<bool>,
    arrived: Notify,
}

impl Engine {
    pub fn new(config: Config) -> io::Result<Self> {
        let mut scheduler = Scheduler::new(config.capacity);
        for _ in 0..config.faults.faults.foreign.unwrap_or(0) {
            scheduler.add(Sequence::new(None, 1, Vec::new(), usize::MAX, now_ns()));
        }
        Ok(Self {
            scheduler: RefCell::new(scheduler),
            requests: Cell::new(0),
            send_log: config
                .send_log
                .as_ref()
                .map(File::create)
                .transpose()?
                .map(Rc::new),
            lost_a_client: Cell::new(false),
            arrived: Notify::new(),
            config,
        })
    }

    pub fn add(&self, sequence: Sequence<Owner>) {
        self.scheduler.borrow_mut().add(sequence);
        self.arrived.notify_one();
    }

    pub fn note_lost_client(&self) {
        self.lost_a_client.set(true);
        self.arrived.notify_one();
    }

    pub async fn run(self: Rc<Self>) -> io::Result<()> {
        let (mut timer, mut pace) = (Timer::new()?, Pace::new(self.config.speeds));
        let speeds = self.config.speeds;
        let unpaced = speeds.step_ms + speeds.step_ms_per_seq + speeds.step_ms_per_ktoken == 0.0;
        let mut time = now_ns();
        let mut buffer = Vec::new();
        loop {
            if self.lost_a_client.take() {
                self.scheduler
                    .borrow_mut()
                    .abort(|owner| owner.as_ref().is_some_and(Stream::is_abandoned));
            }
            if self.scheduler.borrow().running.is_empty() {
                let next = self.scheduler.borrow().next_ready_ns();
                let Some(ready_ns) = next else {
                    self.arrived.notified().await;
                    continue;
                };
                tokio::select! {
                    biased;
                    slept = timer.sleep_until(ready_ns) => slept?,
                    () = self.arrived.notified() => continue,
                }
                time = time.max(ready_ns);
            }
            time = if unpaced {
                now_ns()
            } else {
                time.max(now_ns() - MAX_CATCH_UP_NS)
            };
            if !(unpaced && self.is_ahead_of_a_reader()) {
                let work = self
                    .scheduler
                    .borrow_mut()
                    .plan(time, if unpaced { UNPACED_STEPS } else { 1 });
                time += pace.step_ns(work);
                timer.sleep_until(time).await?;
                self.deliver(&mut buffer);
            }
            tokio::task::yield_now().await;
        }
    }

    fn is_ahead_of_a_reader(&self) -> bool {
        self.scheduler
            .borrow()
            .running
            .iter()
            .any(|sequence| sequence.owner.as_ref().is_some_and(Stream::is_backed_up))
    }

    fn deliver(&self, buffer: &mut Vec<u8>) {
        self.scheduler
            .borrow_mut()
            .finish_step(|sequence, gained| match &mut sequence.owner {
                Some(stream) => {
                    let span = sequence.generated - gained..sequence.generated;
                    stream.send(
                        span,
                        sequence.cached_tokens,
                        self.config.capacity.tokens_per_step,
                        buffer,
                    );
                }
                // The stranger's request starts over for ever, so that it never fills the cache.
                None => sequence.generated = 1,
            });
    }
}
