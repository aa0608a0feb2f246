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
use crate::reply::Reply;
use crate::scheduler::Scheduler;
use crate::sequence::Sequence;

/// The loop makes up for lateness, so that its rate stays true on a busy machine. Past this, it
/// was paused.
const MAX_CATCH_UP_NS: i64 = 500_000_000;
/// With no pacing, one write carries this many steps. A write for each would make the server the
/// limit.
const UNPACED_STEPS: usize = 128;

/// `None` stands for a request from someone else.
pub type Owner = Option<Reply>;

pub struct Engine {
    pub config: Config,
    pub scheduler: RefCell<Scheduler<Owner>>,
    pub send_log: Option<Rc<File>>,
    requests: Cell<u64>,
    lost_a_client: Cell<bool>,
    changed: Notify,
}

impl Engine {
    pub fn new(config: Config) -> io::Result<Self> {
        let mut scheduler = Scheduler::new(config.capacity);
        for _ in 0..config.fault_plan.faults.foreign.unwrap_or(0) {
            scheduler.add(Sequence::new(None, 1, Vec::new(), usize::MAX, now_ns()));
        }
        let send_log = config.send_log.as_ref().map(File::create).transpose()?;
        Ok(Self {
            config,
            scheduler: RefCell::new(scheduler),
            send_log: send_log.map(Rc::new),
            requests: Cell::new(0),
            lost_a_client: Cell::new(false),
            changed: Notify::new(),
        })
    }

    /// Returns the request's number, from 0.
    pub fn count_request(&self) -> u64 {
        self.requests.replace(self.requests.get() + 1)
    }

    pub fn add(&self, sequence: Sequence<Owner>) {
        self.scheduler.borrow_mut().add(sequence);
        self.changed.notify_one();
    }

    pub fn note_lost_client(&self) {
        self.lost_a_client.set(true);
        self.changed.notify_one();
    }

    pub async fn run(self: Rc<Self>) -> io::Result<()> {
        let mut timer = Timer::new()?;
        let mut pace = Pace::new(self.config.speeds);
        let unpaced = self.config.speeds.decode_is_free();
        let steps = if unpaced { UNPACED_STEPS } else { 1 };
        let catch_up_ns = if unpaced { 0 } else { MAX_CATCH_UP_NS };
        let mut step_start_ns = now_ns();
        let mut buffer = Vec::new();
        loop {
            self.abort_abandoned();
            if self.scheduler.borrow().running.is_empty() {
                let Some(ready_ns) = self.wait_for_work(&mut timer).await? else {
                    continue;
                };
                step_start_ns = step_start_ns.max(ready_ns);
            }
            step_start_ns = step_start_ns.max(now_ns() - catch_up_ns);
            let waits_for_a_reader = unpaced && self.is_ahead_of_a_reader();
            if !waits_for_a_reader {
                let work = self.scheduler.borrow_mut().plan(step_start_ns, steps);
                let step_end_ns = step_start_ns + pace.step_ns(work);
                timer.sleep_until(step_end_ns).await?;
                self.deliver(&mut buffer);
                step_start_ns = step_end_ns;
            }
            tokio::task::yield_now().await;
        }
    }

    fn abort_abandoned(&self) {
        if self.lost_a_client.take() {
            let is_abandoned = |owner: &Owner| owner.as_ref().is_some_and(Reply::is_abandoned);
            self.scheduler.borrow_mut().abort(is_abandoned);
        }
    }

    /// Returns when the first waiting sequence became ready, or `None` if the queue changed first.
    async fn wait_for_work(&self, timer: &mut Timer) -> io::Result<Option<i64>> {
        let next_ready_ns = self.scheduler.borrow().next_ready_ns();
        let Some(ready_ns) = next_ready_ns else {
            self.changed.notified().await;
            return Ok(None);
        };
        tokio::select! {
            biased;
            slept = timer.sleep_until(ready_ns) => slept.map(|()| Some(ready_ns)),
            () = self.changed.notified() => Ok(None),
        }
    }

    fn is_ahead_of_a_reader(&self) -> bool {
        let scheduler = self.scheduler.borrow();
        let mut replies = scheduler
            .running
            .iter()
            .flat_map(|sequence| &sequence.owner);
        replies.any(Reply::is_backed_up)
    }

    fn deliver(&self, buffer: &mut Vec<u8>) {
        let per_chunk = self.config.capacity.tokens_per_step;
        self.scheduler.borrow_mut().finish_step(|sequence, gained| {
            let Some(reply) = &mut sequence.owner else {
                // The stranger's request starts over for ever, so that it never fills the cache.
                sequence.generated = 1;
                return;
            };
            let tokens = sequence.generated - gained..sequence.generated;
            reply.send(tokens, sequence.cached_tokens, per_chunk, buffer);
        });
    }
}
