//! Runs one load on threads of its own. The caller feeds it jobs and takes its records.

mod crew;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;

use arrow_array::RecordBatch;
use parking_lot::Mutex;
use tokio::runtime::Builder;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Notify, watch};

use crate::driver::crew::Crew;
use crate::load::{Job, Load};
use crate::panics::{Panic, Panics};
use crate::record::meter::Meter;
use crate::record::{self, Record};
use crate::schedule;
use crate::transport::pool::Pool;
use crate::transport::target::Target;

/// Bounds on one batch, which keep the memory of whoever reads it flat.
const BATCH_CHUNKS: usize = 100_000;
const BATCH_RECORDS: usize = 4096;
const READS_BETWEEN_TIMER_CHECKS: u32 = 8;

pub(crate) struct Shared {
    pub target: Arc<Target>,
    pub load: Load,
    pub meter: Meter,
    pub pool: Pool,
    pub records: Mutex<VecDeque<Record>>,
    pub stopping: watch::Sender<bool>,
    pub panics: Panics,
    crew: Crew,
    begin: Notify,
    cancel: Notify,
}

#[derive(Debug)]
pub enum Error {
    Io(io::Error),
    Panic(Panic),
}

pub struct Driver {
    shared: Arc<Shared>,
    jobs: Mutex<Option<UnboundedSender<Job>>>,
    ended: Mutex<Receiver<Result<(), Error>>>,
}

impl Driver {
    /// Nothing is sent before [`Driver::begin`], so that the first jobs can be queued.
    pub fn new(target: Arc<Target>, load: Load) -> io::Result<Self> {
        let shared = Arc::new(Shared {
            crew: Crew::new(load.max_workers, load.workers.max(1)),
            target,
            load,
            meter: Meter::default(),
            pool: Pool::default(),
            records: Mutex::default(),
            panics: Panics::default(),
            stopping: watch::Sender::new(false),
            begin: Notify::new(),
            cancel: Notify::new(),
        });
        let ((jobs, queue), (report, ended)) = (unbounded_channel(), channel());
        let for_thread = shared.clone();
        std::thread::Builder::new()
            .name("llmload-driver".into())
            .spawn(move || {
                for_thread.meter.cpu.enter();
                let result = for_thread.panics.guard(|| drive(for_thread.clone(), queue));
                for_thread.meter.cpu.leave();
                report.send(match for_thread.panics.first() {
                    Some(panic) => Err(Error::Panic(panic)),
                    None => result.unwrap_or(Ok(())).map_err(Error::Io),
                })
            })?;
        Ok(Self {
            shared,
            jobs: Mutex::new(Some(jobs)),
            ended: Mutex::new(ended),
        })
    }

    pub fn submit(&self, job: Job) {
        if let Some(jobs) = &*self.jobs.lock() {
            self.shared.meter.queued_jobs.add(1);
            self.shared.meter.queued_bytes.add(job.bytes());
            // After the stop rule has ended the load, a job is simply not wanted.
            let _ = jobs.send(job);
        }
    }

    /// No more jobs will come: the load ends when those queued have run.
    pub fn close(&self) {
        self.jobs.lock().take();
    }

    pub fn begin(&self) {
        self.shared.begin.notify_one();
    }

    /// Puts more threads to work. They take over streams from the busy ones.
    pub fn set_workers(&self, workers: usize) {
        self.shared
            .crew
            .set_working(workers.max(self.shared.crew.working()));
    }

    /// Starts no more requests, and lets the open ones finish.
    pub fn stop_sending(&self) {
        self.shared.stopping.send_replace(true);
    }

    /// Closes every connection. Open requests are recorded as cancelled.
    pub fn cancel(&self) {
        self.shared.cancel.notify_one();
    }

    /// Whether the load has ended, with all its records filed.
    pub fn wait(&self, timeout: Duration) -> Result<bool, Error> {
        match self.ended.lock().recv_timeout(timeout) {
            Ok(result) => result.map(|()| true),
            Err(error) => Ok(error == RecvTimeoutError::Disconnected),
        }
    }

    pub fn meter(&self) -> &Meter {
        &self.shared.meter
    }

    /// The next batch of finished requests.
    pub fn take(&self) -> Option<RecordBatch> {
        let taken: Vec<_> = {
            let mut records = self.shared.records.lock();
            let mut chunks = 0;
            let last = records.iter().enumerate().position(|(index, record)| {
                chunks += record.seen.chunk_ns.len();
                chunks >= BATCH_CHUNKS || index + 1 == BATCH_RECORDS
            });
            let last = last.or(records.len().checked_sub(1))?;
            records.drain(..=last).collect()
        };
        Some(record::to_batch(
            &self.shared.load.cell_id,
            &taken,
            &self.shared.target.spec.secrets,
        ))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.cancel();
    }
}

fn drive(shared: Arc<Shared>, jobs: UnboundedReceiver<Job>) -> io::Result<()> {
    let alone = shared.load.max_workers <= 1;
    let mut builder = if alone {
        Builder::new_current_thread()
    } else {
        Builder::new_multi_thread()
    };
    let (starter, stopper, napper) = (shared.clone(), shared.clone(), shared.clone());
    if shared.load.scheduled {
        builder.event_interval(READS_BETWEEN_TIMER_CHECKS);
    }
    let runtime = builder
        .worker_threads(shared.load.max_workers.max(1))
        .thread_name("llmload-worker")
        .on_thread_start(move || {
            starter.meter.cpu.enter();
            starter.crew.report();
        })
        .on_thread_stop(move || stopper.meter.cpu.leave())
        .on_thread_park(move || napper.meter.nap())
        .enable_all()
        .build()?;
    let watched = shared.clone();
    runtime.spawn(async move {
        watched
            .panics
            .guard_task(|| {
                watched
                    .meter
                    .watch(|| !watched.load.scheduled && watched.crew.working() == 1)
            })
            .await
    });
    let result = shared.panics.guard(|| {
        runtime.block_on(async {
            let load = async {
                shared.begin.notified().await;
                let owned = shared.clone();
                let run = async move {
                    owned
                        .panics
                        .guard_task(|| schedule::run(owned.clone(), jobs))
                        .await
                        .unwrap_or(Ok(()))
                };
                // Outside the task queue, a schedule does not wait its turn behind a burst of tokens.
                if shared.load.scheduled {
                    run.await
                } else {
                    tokio::spawn(run).await?
                }
            };
            tokio::select! {
                () = shared.cancel.notified() => Ok(()),
                () = shared.panics.happened() => Ok(()),
                result = load => result,
            }
        })
    });
    shared.crew.set_working(usize::MAX);
    // This drops every open request, which files its record and closes its connection.
    runtime.shutdown_timeout(Duration::from_secs(10));
    shared.pool.clear();
    result.unwrap_or(Ok(()))
}
