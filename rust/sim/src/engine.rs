//! The step loop: it runs the scheduler against the clock and hands out the tokens.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use llmload_core::clock::now_ns;
use llmload_core::schedule::timer::Timer;
use tokio::sync::Notify;

use crate::config::Config;
use crate::delays::Delays;
use crate::pace::{Pace, Speeds};
use crate::reply::Reply;
use crate::scheduler::Scheduler;
use crate::sequence::Sequence;
use crate::truth::{Line, Step, TruthLog};

/// The loop makes up for lateness, so that its rate stays true on a busy machine. Past this, it
/// was paused.
const MAX_CATCH_UP_NS: i64 = 500_000_000;
/// With no pacing, one write carries this many steps. A write for each would make the server the
/// limit.
const UNPACED_STEPS: usize = 128;

/// `None` stands for a request from someone else.
pub type Owner = Option<Reply>;

pub struct Engine {
    /// Among all of the deployment's, from 0.
    pub number: usize,
    pub scheduler: RefCell<Scheduler<Owner>>,
    config: Rc<Config>,
    speeds: Speeds,
    truth_log: Option<TruthLog>,
    lost_a_client: Cell<bool>,
    changed: Notify,
}

impl Engine {
    pub fn new(config: Rc<Config>, number: usize, truth_log: Option<TruthLog>) -> Self {
        // Each engine has noise of its own, which no other `--seed` repeats.
        let seed = config.speeds.seed ^ (number as u64).reverse_bits();
        let mut scheduler = Scheduler::new(config.capacity, config.speculation, seed);
        for _ in 0..config.fault_plan.faults.engine.foreign.unwrap_or(0) {
            scheduler.add(Sequence::new(None, 1, Vec::new(), usize::MAX, now_ns()));
        }
        Self {
            number,
            scheduler: RefCell::new(scheduler),
            speeds: Speeds {
                seed,
                ..config.speeds
            },
            config,
            truth_log,
            lost_a_client: Cell::new(false),
            changed: Notify::new(),
        }
    }

    pub fn sequences(&self) -> usize {
        let scheduler = self.scheduler.borrow();
        scheduler.running.len() + scheduler.waiting.len()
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
        let mut pace = Pace::new(self.speeds);
        let faults = self.config.fault_plan.faults.engine;
        let mut delays = Delays::new(faults, self.config.freeze_at_step);
        let unpaced = self.speeds.decode_is_free();
        let steps = if unpaced { UNPACED_STEPS } else { 1 };
        let catch_up_ns = if unpaced { 0 } else { MAX_CATCH_UP_NS };
        let mut step_start_ns = now_ns();
        let mut delivered_ns = 0;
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
                let step_ns = pace.step_ns(work);
                let added_ns = delays.added_ns(step_start_ns, step_ns, work);
                let step_end_ns = step_start_ns + step_ns + added_ns;
                timer.sleep_until(step_end_ns).await?;
                let end_ns = now_ns();
                let step = Step {
                    engine: self.number,
                    end_ns,
                    took_ns: end_ns - step_start_ns.max(delivered_ns),
                    noise_free_ns: self.speeds.noise_free_ns(work) as i64,
                    added_ns,
                    decoding: work.decoding,
                    ..Step::default()
                };
                self.deliver(step, &mut buffer);
                delivered_ns = end_ns;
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

    fn deliver(&self, mut step: Step, buffer: &mut Vec<u8>) {
        let per_chunk = self.config.speculation.tokens_per_step;
        self.scheduler.borrow_mut().finish_step(|sequence, gain| {
            let Some(reply) = &mut sequence.owner else {
                // The stranger's request starts over for ever, so that it never fills the cache.
                sequence.generated = 1;
                return;
            };
            let tokens = sequence.generated - gain.tokens..sequence.generated;
            reply.send(tokens, sequence.cached_tokens, per_chunk, buffer);
            if self.truth_log.is_some() {
                step.requests.push(reply.number());
                step.tokens.push(gain.tokens);
                step.expected_tokens += gain.expected;
            }
        });
        if let Some(log) = &self.truth_log {
            log.write(Line::Step(&step));
        }
    }
}
