//! The one send loop: take a free stream, take a job, wait until it is due, start it.

mod exchange;
pub mod timer;

use std::io;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use crate::clock::{self, now_ns};
use crate::driver::Shared;
use crate::load::Job;
use crate::prefetch::prefetched;
use crate::record::Ticket;
use crate::schedule::exchange::{Ended, Exchange};
use crate::schedule::timer::Timer;
use crate::wire::reply::Reply;

/// More at once would overflow a server's listen queue.
const CONNECTING_AT_ONCE: usize = 64;
const FIRST_PAUSE_S: f64 = 0.1;
const MAX_PAUSE_S: f64 = 2.0;
const MAX_RETRY_AFTER_S: f64 = 30.0;

#[derive(Default)]
struct Stream {
    index: usize,
    free_since_ns: i64,
    failures_in_a_row: i32,
    heard: bool,
    repeats: Option<Arc<Job>>,
}

pub(crate) async fn run(shared: Arc<Shared>, jobs: UnboundedReceiver<Job>) -> io::Result<()> {
    let timer = Timer::new()?;
    open_connections(&shared).await;
    shared.meter.start_ns.set(now_ns());
    let (release, mut free) = unbounded_channel();
    let mut stopping = shared.stopping.subscribe();
    tokio::select! {
        biased;
        _ = stopping.wait_for(|&stop| stop) => {}
        result = send_jobs(&shared, jobs, timer, release, &mut free) => result?,
    }
    // Each job holds a sender, so the channel closes when the last one ends.
    while free.recv().await.is_some() {}
    Ok(())
}

async fn open_connections(shared: &Arc<Shared>) {
    let mut openers = JoinSet::new();
    for first in 0..CONNECTING_AT_ONCE.min(shared.load.connections) {
        let shared = shared.clone();
        openers.spawn(async move {
            for _ in (first..shared.load.connections).step_by(CONNECTING_AT_ONCE) {
                // The request that lacks a connection will meet the same failure, and record it.
                let Ok(link) = shared.target.connect().await else {
                    break;
                };
                shared.pool.put(link);
            }
        });
    }
    openers.join_all().await;
}

async fn send_jobs(
    shared: &Arc<Shared>,
    mut jobs: UnboundedReceiver<Job>,
    mut timer: Timer,
    release: UnboundedSender<Stream>,
    free: &mut UnboundedReceiver<Stream>,
) -> io::Result<()> {
    let (load, meter) = (&shared.load, &shared.meter);
    let start_ns = meter.start_ns.get();
    let mut streams = 0;
    for number in 0.. {
        let reused = match load.streams {
            Some(most) if streams < most => None,
            Some(_) => free.recv().await,
            None => free.try_recv().ok(),
        };
        let mut stream = reused.unwrap_or_else(|| {
            streams += 1;
            Stream {
                index: streams - 1,
                free_since_ns: start_ns,
                ..Stream::default()
            }
        });
        let job = match &stream.repeats {
            Some(job) => job.clone(),
            None => {
                let Some(job) = jobs.recv().await else { break };
                meter.queued_jobs.add(-1);
                meter.queued_bytes.add(-job.bytes());
                Arc::new(job)
            }
        };
        stream.repeats = load.repeat.then(|| job.clone());
        let due_ns = job
            .offset_ns
            .map_or(stream.free_since_ns, |offset| start_ns + offset);
        let held_ns = load
            .streams
            .map_or(0, |_| (stream.free_since_ns - due_ns).max(0));
        if !admit(shared, due_ns + held_ns) {
            break;
        }
        timer.sleep_until(due_ns).await?;
        let ticket = Ticket {
            job: number,
            stream: stream.index as i32,
            due_ns,
            held_ns,
            ..Ticket::default()
        };
        let (shared, release) = (shared.clone(), release.clone());
        let job = prefetched(move || async move {
            shared
                .panics
                .guard_task(|| run_job(shared.clone(), job, ticket, stream, release))
                .await;
        });
        if load.scheduled {
            // Its first poll sends the request. As a new task, it would wait behind every ready read.
            let mut job = Box::pin(job);
            if job
                .as_mut()
                .poll(&mut Context::from_waker(Waker::noop()))
                .is_pending()
            {
                tokio::spawn(job);
            }
        } else {
            tokio::spawn(job);
        }
    }
    Ok(())
}

/// The stop rule: whether a request that can start at `ns` is still wanted.
fn admit(shared: &Shared, ns: i64) -> bool {
    let (load, meter) = (&shared.load, &shared.meter);
    let elapsed = ns - meter.start_ns.get() - load.warmup_ns;
    if elapsed < 0 {
        return true;
    }
    let before = meter.admitted.add(1);
    let in_time = before < load.min_requests || load.send_for_ns.is_none_or(|most| elapsed < most);
    in_time && load.max_requests.is_none_or(|most| before < most)
}

async fn run_job(
    shared: Arc<Shared>,
    job: Arc<Job>,
    mut ticket: Ticket,
    mut stream: Stream,
    release: UnboundedSender<Stream>,
) {
    let mut history = Vec::new();
    for (index, turn) in job.turns.iter().enumerate() {
        if index > 0 {
            (ticket.due_ns, ticket.held_ns) = (now_ns() + turn.think_ns, 0);
            if !admit(&shared, ticket.due_ns) || !pause(&shared, clock::until(ticket.due_ns)).await
            {
                break;
            }
        }
        shared.meter.conversations.add(i64::from(index == 0));
        ticket.request_id = shared.load.first_request_id + shared.meter.started.add(1);
        (ticket.turn, ticket.intent, ticket.start_ns) = (index as i32 + 1, turn.intent, now_ns());
        let keep_text = index + 1 < job.turns.len();
        let ended = Exchange::new(
            &shared,
            ticket,
            Reply::new(keep_text, turn.max_tokens),
            &mut stream.heard,
        )
        .run(turn, &history)
        .await;
        match ended {
            Ended::Completed(text) => {
                stream.failures_in_a_row = 0;
                history.push(text);
            }
            Ended::Failed { retry_after_s } => {
                // A closed loop would otherwise hammer a server that refuses at once.
                if !shared.load.scheduled {
                    let backoff =
                        (FIRST_PAUSE_S * 2f64.powi(stream.failures_in_a_row)).min(MAX_PAUSE_S);
                    let asked = retry_after_s
                        .filter(|s| s.is_finite())
                        .unwrap_or(0.0)
                        .min(MAX_RETRY_AFTER_S);
                    pause(&shared, Duration::from_secs_f64(backoff.max(asked))).await;
                    stream.failures_in_a_row += 1;
                }
                break;
            }
        }
    }
    stream.free_since_ns = now_ns();
    // The receiver is gone only when the whole load has been cancelled.
    let _ = release.send(stream);
}

/// Returns false if sending stopped first.
async fn pause(shared: &Shared, length: Duration) -> bool {
    let mut stopping = shared.stopping.subscribe();
    if length.is_zero() {
        return !*stopping.borrow();
    }
    tokio::time::timeout(length, stopping.wait_for(|&stop| stop))
        .await
        .is_err()
}
