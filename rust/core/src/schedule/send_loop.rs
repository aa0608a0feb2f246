//! The send loop: take the next conversation, wait until it is due, start it.
//!
//! In a schedule every worker runs one, so they take the arrivals in turn. A closed loop needs
//! only one, as its streams go on by themselves while there are jobs.

use std::io;
use std::sync::Arc;
use std::task::{Context, Waker};

use tokio::task::JoinSet;

use crate::clock::now_ns;
use crate::schedule::conversation;
use crate::schedule::crew::Worker;
use crate::schedule::dispatcher::Start;
use crate::schedule::shared::{Phase, Shared};
use crate::schedule::timer::Timer;
use crate::share::server_for;

/// More at once would overflow a server's listen queue.
const CONNECTING_AT_ONCE: usize = 64;

/// The first worker's part: it runs the load from its start to its end.
pub async fn lead(shared: &Arc<Shared>, worker: &Worker) -> io::Result<()> {
    let mut timer = Timer::new()?;
    open_connections(shared).await;
    shared.meter.load.connected.set(1);
    let start_ns = wait_for_start(shared, &mut timer).await?;
    shared.meter.load.start_ns.set(start_ns);
    shared.advance_to(Phase::Sending);
    send_jobs(shared, worker, timer).await?;
    shared.stop_if_spent();
    shared.dispatcher.ended().await;
    Ok(())
}

/// Any other worker's part.
pub async fn follow(shared: &Arc<Shared>, worker: &Worker) -> io::Result<()> {
    if !shared.load.scheduled {
        return Ok(());
    }
    let timer = Timer::new()?;
    shared.reached(Phase::Sending).await;
    send_jobs(shared, worker, timer).await
}

/// A machine that hears of the start too late keeps it all the same, and its requests show as late.
async fn wait_for_start(shared: &Shared, timer: &mut Timer) -> io::Result<i64> {
    if !shared.load.starts_with_others {
        return Ok(now_ns());
    }
    let mut told = shared.start_ns.subscribe();
    // It fails only without a sender, and `shared` holds that.
    let start_ns = told.wait_for(Option::is_some).await.ok().and_then(|ns| *ns);
    let start_ns = start_ns.unwrap_or_else(now_ns);
    timer.sleep_until(start_ns).await?;
    Ok(start_ns)
}

async fn open_connections(shared: &Arc<Shared>) {
    let connections = shared.load.connections;
    let mut openers = JoinSet::new();
    for first in 0..CONNECTING_AT_ONCE.min(connections) {
        let worker = shared.crew.dealt(first);
        let (shared, index) = (shared.clone(), worker.index);
        let open = async move {
            #[cfg(test)]
            crate::panics::panic_if_asked(&shared.load, "opener");
            for own in (first..connections).step_by(CONNECTING_AT_ONCE) {
                let target = server_for(shared.load.share.number(own as i64), shared.targets.len());
                // The request that lacks a connection will meet the same failure, and record it.
                let Ok(link) = shared.targets[target].connect().await else {
                    break;
                };
                shared.crew.working()[index].pools[target].put(link);
            }
        };
        openers.spawn_on(open, worker.runtime());
    }
    // This passes on an opener's panic.
    openers.join_all().await;
}

async fn send_jobs(shared: &Arc<Shared>, worker: &Worker, mut timer: Timer) -> io::Result<()> {
    #[cfg(test)]
    crate::panics::panic_if_asked(&shared.load, "schedule");
    while let Some(start) = shared.dispatcher.next().await {
        // A user who pauses first waits in a task of their own, and holds no other up.
        let wake_ns = if start.pauses_first { 0 } else { start.due.ns };
        tokio::select! {
            biased;
            slept = timer.sleep_until(wake_ns) => slept?,
            () = shared.reached(Phase::Stopping) => {
                shared.dispatcher.give_back(start.stream);
                break;
            }
        }
        let pool = &worker.pools[start.target];
        begin(shared, shared.home_of(&start.stream, worker), start);
        // A schedule that is behind must still let the replies be read. Each that ends frees a
        // connection, and opening a new one in its place would put the schedule further behind.
        if shared.load.scheduled && pool.is_empty() {
            tokio::task::yield_now().await;
        }
        tokio::task::consume_budget().await;
    }
    Ok(())
}

fn begin(shared: &Arc<Shared>, worker: &Worker, start: Start) {
    let mut task = Box::pin(conversation::run(shared.clone(), worker.index, start));
    // The first poll sends the request. As a new task, it would wait behind every ready read.
    let mut cx = Context::from_waker(Waker::noop());
    if !shared.load.scheduled || task.as_mut().poll(&mut cx).is_pending() {
        worker.spawn(task);
    }
}
