//! The workers' threads. The first runs the load, starts the others, and takes them all down.

use std::future::pending;
use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Notify, watch};

use crate::clock::now_ns;
use crate::panics::Panic;
use crate::schedule::crew::Worker;
use crate::schedule::send_loop;
use crate::schedule::shared::{Phase, Shared};
use crate::transport::pool::Pool;
use crate::transport::ring::Ring;

const READS_BETWEEN_TIMER_CHECKS: u32 = 8;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a load ended before its time.
#[derive(Debug)]
pub enum Error {
    Io(io::Error),
    Panic(Panic),
}

/// A worker's runtime outlives its thread, as tasks on other threads may still use its timers.
type Follower<'scope> = ScopedJoinHandle<'scope, Option<(Runtime, io::Result<()>)>>;

pub struct Runner {
    shared: Arc<Shared>,
    pub wanted_workers: watch::Sender<usize>,
    pub begin: Notify,
    pub cancel: Notify,
}

impl Runner {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            wanted_workers: watch::Sender::new(shared.load.workers),
            shared,
            begin: Notify::new(),
            cancel: Notify::new(),
        }
    }

    pub fn run(&self) -> Result<(), Error> {
        let panics = &self.shared.panics;
        let result = panics.guard(|| thread::scope(|scope| self.run_crew(scope)));
        match panics.first() {
            Some(panic) => Err(Error::Panic(panic)),
            None => result.unwrap_or(Ok(())).map_err(Error::Io),
        }
    }

    fn run_crew<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> io::Result<()> {
        let (runtime, worker) = self.enlist()?;
        let mut followers = Vec::new();
        let lead = async {
            #[cfg(test)]
            crate::panics::panic_if_asked(&self.shared.load, "driver");
            let load = async {
                self.begin.notified().await;
                send_loop::lead(&self.shared, worker).await
            };
            tokio::select! {
                biased;
                () = self.cancel.notified() => Ok(()),
                () = self.shared.panics.happened() => Ok(()),
                result = self.add_workers(scope, &mut followers) => result,
                result = load => result,
            }
        };
        let mut result = self.work(&runtime, worker, lead);
        self.shared.advance_to(Phase::Ended);
        let mut runtimes = vec![runtime];
        for (runtime, own_result) in followers.into_iter().flat_map(Follower::join).flatten() {
            runtimes.push(runtime);
            result = result.and(own_result);
        }
        // This drops every open request, which files its record and closes its connection.
        for runtime in runtimes {
            runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
        }
        self.shared.dispatcher.clear();
        for worker in self.shared.crew.working() {
            worker.pools.iter().for_each(Pool::clear);
        }
        result
    }

    /// Ends only with an error.
    async fn add_workers<'scope>(
        &'scope self,
        scope: &'scope Scope<'scope, '_>,
        followers: &mut Vec<Follower<'scope>>,
    ) -> io::Result<()> {
        let mut wanted = self.wanted_workers.subscribe();
        loop {
            let working = self.shared.crew.working().len();
            let is_more = |&wanted: &usize| wanted.min(self.shared.load.max_workers) > working;
            // It fails only without a sender, and `self` holds that.
            let _ = wanted.wait_for(is_more).await;
            // A runtime may not be dropped here, so it is made only once its thread has started.
            let (hand_over, handed) = mpsc::channel::<(Runtime, &Worker)>();
            let follow = move || {
                let (runtime, worker) = handed.recv().ok()?;
                let result = self.work(&runtime, worker, self.follow(worker));
                // One that ends by itself has failed.
                self.cancel.notify_one();
                Some((runtime, result))
            };
            let thread = thread::Builder::new().name("llmload-worker".into());
            followers.push(thread.spawn_scoped(scope, follow)?);
            hand_over
                .send(self.enlist()?)
                .expect("the thread waits for it");
        }
    }

    async fn follow(&self, worker: &Worker) -> io::Result<()> {
        tokio::select! {
            biased;
            () = self.shared.reached(Phase::Ended) => Ok(()),
            Err(error) = send_loop::follow(&self.shared, worker) => Err(error),
        }
    }

    fn enlist(&self) -> io::Result<(Runtime, &Worker)> {
        let mut builder = Builder::new_current_thread();
        if self.shared.load.scheduled {
            builder.event_interval(READS_BETWEEN_TIMER_CHECKS);
        }
        // The runtime's handle is kept in `shared`, so its hook must not keep that alive.
        let shared = Arc::downgrade(&self.shared);
        let index = self.shared.crew.working().len();
        let nap = move || {
            if let Some(shared) = shared.upgrade() {
                shared.crew.working()[index].heart.nap();
            }
        };
        let runtime = builder.on_thread_park(nap).enable_all().build()?;
        let worker = self.shared.crew.enlist(runtime.handle().clone());
        Ok((runtime, worker))
    }

    /// Runs a worker on the calling thread until `part` ends. That is polled outside the task
    /// queue, so a schedule does not wait behind a burst of tokens.
    fn work(
        &self,
        runtime: &Runtime,
        worker: &Worker,
        part: impl Future<Output = io::Result<()>>,
    ) -> io::Result<()> {
        let Shared { meter, panics, .. } = &*self.shared;
        meter.cpu.enter();
        runtime.spawn(watch_lateness(self.shared.clone(), worker.index));
        let result = panics.guard(|| {
            runtime.block_on(async {
                tokio::select! {
                    biased;
                    error = self.read_through_ring(worker) => Err(error),
                    result = part => result,
                }
            })
        });
        worker.heart.beat(&meter.load, now_ns());
        if let Some(ring) = worker.ring.get() {
            ring.close();
        }
        meter.cpu.leave();
        result.unwrap_or(Ok(()))
    }

    /// Ends only with an error. A system that refuses a ring is none: tokio then reads the sockets.
    async fn read_through_ring(&self, worker: &Worker) -> io::Error {
        let Shared { load, meter, .. } = &*self.shared;
        let Some(Ok((ring, rounds))) = load.may_use_ring.then(Ring::new) else {
            meter.load.polling_workers.add(1);
            return pending().await;
        };
        meter.load.ring_workers.add(1);
        worker.ring.get_or_init(|| ring);
        let ended = tokio::spawn(rounds).await;
        ended.unwrap_or_else(|panicked| std::panic::resume_unwind(panicked.into_panic()))
    }
}

async fn watch_lateness(shared: Arc<Shared>, worker: usize) {
    let Worker { heart, counts, .. } = &shared.crew.working()[worker];
    let watch = || async {
        #[cfg(test)]
        crate::panics::panic_if_asked(&shared.load, "watcher");
        let may_nap = !shared.load.scheduled;
        heart.watch(&shared.meter.load, counts, may_nap).await;
    };
    shared.panics.guard_task(watch).await;
}
