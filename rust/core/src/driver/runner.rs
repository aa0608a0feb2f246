//! The driver's thread: it builds a runtime, runs the load on it, and takes it down.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::driver::crew::Crew;
use crate::load::Job;
use crate::panics::Panic;
use crate::schedule::send_loop;
use crate::schedule::shared::Shared;

const READS_BETWEEN_TIMER_CHECKS: u32 = 8;
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a load ended before its time.
#[derive(Debug)]
pub enum Error {
    Io(io::Error),
    Panic(Panic),
}

pub struct Runner {
    shared: Arc<Shared>,
    pub crew: Crew,
    pub begin: Notify,
    pub cancel: Notify,
}

impl Runner {
    pub fn new(shared: Arc<Shared>) -> Self {
        let crew = Crew::new(shared.load.max_workers, shared.load.workers.max(1));
        Self {
            shared,
            crew,
            begin: Notify::new(),
            cancel: Notify::new(),
        }
    }

    pub fn run(self: Arc<Self>, jobs: UnboundedReceiver<Job>) -> Result<(), Error> {
        let Shared { meter, panics, .. } = &*self.shared;
        meter.cpu.enter();
        let result = panics.guard(|| self.run_on_new_runtime(jobs));
        meter.cpu.leave();
        match panics.first() {
            Some(panic) => Err(Error::Panic(panic)),
            None => result.unwrap_or(Ok(())).map_err(Error::Io),
        }
    }

    fn run_on_new_runtime(self: &Arc<Self>, jobs: UnboundedReceiver<Job>) -> io::Result<()> {
        let runtime = self.build_runtime()?;
        runtime.spawn(self.clone().watch());
        // A panic must not unwind past the runtime, whose drop would wait for the held threads.
        let result = self
            .shared
            .panics
            .guard(|| runtime.block_on(self.run_until_ended(jobs)));
        self.shared.meter.beat(crate::clock::now_ns());
        self.crew.grow_to(usize::MAX);
        // This drops every open request, which files its record and closes its connection.
        runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
        self.shared.pool.clear();
        result.unwrap_or(Ok(()))
    }

    fn build_runtime(self: &Arc<Self>) -> io::Result<Runtime> {
        let load = &self.shared.load;
        let mut builder = match load.max_workers {
            0 | 1 => Builder::new_current_thread(),
            _ => Builder::new_multi_thread(),
        };
        if load.scheduled {
            builder.event_interval(READS_BETWEEN_TIMER_CHECKS);
        }
        let hook = |action: fn(&Self)| {
            let runner = self.clone();
            move || {
                runner.shared.panics.guard(|| action(&runner));
            }
        };
        builder
            .worker_threads(load.max_workers.max(1))
            .thread_name("llmload-worker")
            .on_thread_start(hook(Self::start_worker))
            .on_thread_park(hook(|runner| runner.shared.meter.nap()))
            .on_thread_stop(hook(|runner| runner.shared.meter.cpu.leave()))
            .enable_all()
            .build()
    }

    fn start_worker(&self) {
        self.shared.meter.cpu.enter();
        self.crew.wait_until_needed();
    }

    async fn watch(self: Arc<Self>) {
        let Shared {
            load,
            meter,
            panics,
            ..
        } = &*self.shared;
        let may_nap = || !load.scheduled && self.crew.working() == 1;
        let watch = || async {
            #[cfg(test)]
            crate::panics::panic_if_asked(load, "watcher");
            meter.watch(may_nap).await;
        };
        panics.guard_task(watch).await;
    }

    async fn run_until_ended(&self, jobs: UnboundedReceiver<Job>) -> io::Result<()> {
        #[cfg(test)]
        crate::panics::panic_if_asked(&self.shared.load, "driver");
        tokio::select! {
            () = self.cancel.notified() => Ok(()),
            () = self.shared.panics.happened() => Ok(()),
            result = self.run_load(jobs) => result,
        }
    }

    async fn run_load(&self, jobs: UnboundedReceiver<Job>) -> io::Result<()> {
        self.begin.notified().await;
        let shared = self.shared.clone();
        let send_loop = async move {
            let result = shared
                .panics
                .guard_task(|| send_loop::run(&shared, jobs))
                .await;
            result.unwrap_or(Ok(()))
        };
        if self.shared.load.scheduled {
            // Outside the task queue, a schedule does not wait behind a burst of tokens.
            send_loop.await
        } else {
            tokio::spawn(send_loop).await?
        }
    }
}
