//! Pairs each job with a free stream, for as long as the stop rule wants more.
//!
//! All workers ask it, once for each conversation. Its lock is held for a few comparisons.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::clock::now_ns;
use crate::load::{Job, Load};
use crate::record::meter::Meter;
use crate::schedule::rules::{Due, StopRule};
use crate::schedule::streams::{Stream, Streams};
use crate::share::{Share, closed_loop_number, server_for};

/// A conversation that is to be started. Its stream must be given back.
pub struct Start {
    pub job: Arc<Job>,
    /// In the whole load.
    pub number: i64,
    pub target: usize,
    pub due: Due,
    /// It begins with a pause, after which the stop rule is yet to be asked.
    pub pauses_first: bool,
    pub stream: Stream,
}

struct Queued {
    job: Arc<Job>,
    bytes: i64,
    copies_left: u64,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Queued>,
    more_jobs_may_come: bool,
    streams: Streams,
    next_number: i64,
    is_over: bool,
}

pub struct Dispatcher {
    state: Mutex<State>,
    changed: Notify,
    meter: Arc<Meter>,
    stop_rule: StopRule,
    is_minimum_waived: AtomicBool,
    share: Share,
    targets: usize,
    is_capped: bool,
    is_scheduled: bool,
    repeats: bool,
}

impl Dispatcher {
    pub fn new(load: &Load, targets: usize, meter: Arc<Meter>) -> Self {
        let state = State {
            more_jobs_may_come: true,
            streams: Streams::new(load.streams),
            is_over: load.streams == Some(0),
            ..State::default()
        };
        Self {
            state: Mutex::new(state),
            changed: Notify::new(),
            meter,
            stop_rule: StopRule::of(load),
            is_minimum_waived: AtomicBool::new(false),
            share: load.share,
            targets,
            is_capped: load.streams.is_some(),
            is_scheduled: load.scheduled,
            repeats: load.repeat,
        }
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_waiters();
    }

    /// Returns the bytes that the job holds.
    pub fn submit(&self, job: Job) -> i64 {
        let bytes = job.bytes();
        let queued = Queued {
            copies_left: job.copies,
            job: Arc::new(job),
            bytes,
        };
        self.change(|state| {
            if state.more_jobs_may_come && queued.copies_left > 0 {
                self.meter.load.queued_jobs.add(1);
                self.meter.load.queued_bytes.add(bytes);
                state.jobs.push_back(queued);
            }
        });
        bytes
    }

    /// It is over when the queued jobs have been started.
    pub fn close(&self) {
        self.change(|state| state.more_jobs_may_come = false);
    }

    pub fn stop(&self) {
        self.change(|state| state.is_over = true);
    }

    /// Frees the jobs, and closes the connections of the free streams.
    pub fn clear(&self) {
        self.change(|state| {
            *state = State {
                is_over: true,
                ..State::default()
            }
        });
    }

    pub fn waive_min_requests(&self) {
        self.is_minimum_waived.store(true, Relaxed);
    }

    fn stop_rule(&self) -> StopRule {
        match self.is_minimum_waived.load(Relaxed) {
            true => self.stop_rule.without_minimum(),
            false => self.stop_rule,
        }
    }

    /// Whether a request that can start at `ns` is still wanted.
    pub fn admit(&self, ns: i64) -> bool {
        let counts = &self.meter.load;
        let elapsed_ns = ns.saturating_sub(counts.start_ns.get());
        self.stop_rule()
            .admits(elapsed_ns, || counts.admitted.add(1))
    }

    /// Whether no request will be wanted from now on.
    pub fn is_spent(&self) -> bool {
        let counts = &self.meter.load;
        let elapsed_ns = now_ns().saturating_sub(counts.start_ns.get());
        self.stop_rule().is_spent(elapsed_ns, counts.admitted.get())
    }

    /// When the load's time is up, if it has a limit of time.
    pub fn end_ns(&self) -> Option<i64> {
        let start_ns = self.meter.load.start_ns.get();
        Some(start_ns.saturating_add(self.stop_rule.end_ns()?))
    }

    /// `None` means that there will be no more.
    pub async fn next(&self) -> Option<Start> {
        let next = self.wait_for(|state| self.try_next(state)).await;
        if next.is_none() {
            self.changed.notify_waiters();
        }
        next
    }

    pub fn give_back(&self, stream: Stream) {
        let now_ns = now_ns();
        self.change(|state| state.streams.give_back(stream, now_ns));
    }

    /// Gives a stream back, and returns the next conversation if it can start without a wait.
    pub fn trade(&self, stream: Stream) -> Option<Start> {
        let now_ns = now_ns();
        let mut state = self.state.lock();
        state.streams.give_back(stream, now_ns);
        if let Poll::Ready(Some(next)) = self.try_next(&mut state) {
            return Some(next);
        }
        drop(state);
        self.changed.notify_waiters();
        None
    }

    pub fn in_flight(&self) -> usize {
        self.state.lock().streams.in_use()
    }

    /// Waits until no conversation is running, or will start.
    pub async fn ended(&self) {
        let has_ended = |state: &mut State| match state.is_over && state.streams.in_use() == 0 {
            true => Poll::Ready(()),
            false => Poll::Pending,
        };
        self.wait_for(has_ended).await;
    }

    async fn wait_for<T>(&self, look: impl Fn(&mut State) -> Poll<T>) -> T {
        loop {
            // From its making, this hears of every change.
            let changed = pin!(self.changed.notified());
            if let Poll::Ready(found) = look(&mut self.state.lock()) {
                return found;
            }
            changed.await;
        }
    }

    fn try_next(&self, state: &mut State) -> Poll<Option<Start>> {
        if state.is_over {
            return Poll::Ready(None);
        }
        let start_ns = self.meter.load.start_ns.get();
        let Some(stream) = state.streams.peek(start_ns) else {
            return Poll::Pending;
        };
        let queued = state.jobs.front().map(|queued| &queued.job);
        let job = stream.own_job.as_ref().or(queued).cloned();
        if job.is_none() && state.more_jobs_may_come {
            return Poll::Pending;
        }
        let free_since_ns = stream.free_since_ns;
        let start = job.and_then(|job| {
            let mut due = Due::of_job(start_ns, job.offset_ns, free_since_ns, self.is_capped);
            if !self.is_scheduled && job.offset_ns.is_none() {
                due = due.after_pause(job.first_pause_ns());
            }
            let pauses_first = !self.is_scheduled && due.ns > free_since_ns;
            let is_wanted = pauses_first || self.admit(due.earliest_start_ns());
            is_wanted.then(|| self.start(state, job, due, pauses_first))
        });
        state.is_over = start.is_none();
        Poll::Ready(start)
    }

    fn start(&self, state: &mut State, job: Arc<Job>, due: Due, pauses_first: bool) -> Start {
        let mut stream = state.streams.take().expect("one was seen");
        if stream.own_job.is_none() {
            stream.own_job = self.repeats.then(|| job.clone());
            let queued = &mut state.jobs[0];
            queued.copies_left -= 1;
            if queued.copies_left == 0 {
                self.meter.load.queued_jobs.add(-1);
                self.meter.load.queued_bytes.add(-queued.bytes);
                state.jobs.pop_front();
            }
        }
        let number = self.share.number(state.next_number);
        state.next_number += 1;
        Start {
            target: self.target_of(&job, &stream, number),
            job,
            number,
            due,
            pauses_first,
            stream,
        }
    }

    fn target_of(&self, job: &Job, stream: &Stream, conversation: i64) -> usize {
        let number = match job.routing_key {
            Some(key) => key,
            None if self.is_scheduled => conversation,
            None => {
                let stream = self.share.number(stream.index as i64);
                closed_loop_number(stream, conversation, self.share.period, self.targets)
            }
        };
        server_for(number, self.targets)
    }
}
