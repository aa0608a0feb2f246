//! The one send loop: take a free stream, take a job, wait until it is due, start it.

use std::io;
use std::sync::Arc;
use std::task::{Context, Waker};

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;

use crate::clock::now_ns;
use crate::load::Job;
use crate::prefetch::prefetched;
use crate::schedule::conversation::Conversation;
use crate::schedule::rules::Due;
use crate::schedule::shared::Shared;
use crate::schedule::streams::{Stream, Streams};
use crate::schedule::timer::Timer;

/// More at once would overflow a server's listen queue.
const CONNECTING_AT_ONCE: usize = 64;

pub async fn run(shared: &Arc<Shared>, jobs: UnboundedReceiver<Job>) -> io::Result<()> {
    let timer = Timer::new()?;
    open_connections(shared).await;
    let start_ns = now_ns();
    shared.meter.start_ns.set(start_ns);
    let mut streams = Streams::new(shared.load.streams, start_ns);
    tokio::select! {
        biased;
        () = shared.sending_stopped() => {}
        result = send_jobs(shared, jobs, timer, &mut streams) => result?,
    }
    streams.all_released().await;
    Ok(())
}

async fn open_connections(shared: &Arc<Shared>) {
    let connections = shared.load.connections;
    let mut openers = JoinSet::new();
    for first in 0..CONNECTING_AT_ONCE.min(connections) {
        let shared = shared.clone();
        openers.spawn(async move {
            #[cfg(test)]
            crate::panics::panic_if_asked(&shared.load, "opener");
            for _ in (first..connections).step_by(CONNECTING_AT_ONCE) {
                // The request that lacks a connection will meet the same failure, and record it.
                let Ok(link) = shared.target.connect().await else {
                    break;
                };
                shared.pool.put(link);
            }
        });
    }
    // This passes on an opener's panic.
    openers.join_all().await;
}

async fn send_jobs(
    shared: &Arc<Shared>,
    mut jobs: UnboundedReceiver<Job>,
    mut timer: Timer,
    streams: &mut Streams,
) -> io::Result<()> {
    #[cfg(test)]
    crate::panics::panic_if_asked(&shared.load, "schedule");
    let start_ns = shared.meter.start_ns.get();
    let capped = shared.load.streams.is_some();
    for number in 0.. {
        let Some((mut stream, release)) = streams.take().await else {
            break;
        };
        let Some(job) = next_job(shared, &mut stream, &mut jobs).await else {
            break;
        };
        let due = Due::of_job(start_ns, job.offset_ns, stream.free_since_ns, capped);
        if !shared.admit(due.earliest_start_ns()) {
            break;
        }
        timer.sleep_until(due.ns).await?;
        let conversation = Conversation {
            shared: shared.clone(),
            number,
            due,
            stream,
        };
        let task = prefetched(move || conversation.run(job, release));
        if shared.load.scheduled {
            start_now(task);
        } else {
            tokio::spawn(task);
        }
    }
    Ok(())
}

async fn next_job(
    shared: &Shared,
    stream: &mut Stream,
    jobs: &mut UnboundedReceiver<Job>,
) -> Option<Arc<Job>> {
    if let Some(job) = &stream.own_job {
        return Some(job.clone());
    }
    let job = Arc::new(jobs.recv().await?);
    shared.meter.queued_jobs.add(-1);
    shared.meter.queued_bytes.add(-job.bytes());
    stream.own_job = shared.load.repeat.then(|| job.clone());
    Some(job)
}

/// The first poll sends the request. As a new task, it would wait behind every ready read.
fn start_now(task: impl Future<Output = ()> + Send + 'static) {
    let mut task = Box::pin(task);
    let first_poll = task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
    if first_poll.is_pending() {
        tokio::spawn(task);
    }
}
