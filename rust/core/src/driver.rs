//! Runs one load on threads of its own. The caller feeds it jobs and takes its records.

mod runner;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::Duration;
use std::{io, thread};

use arrow_array::RecordBatch;
use parking_lot::Mutex;

pub use crate::driver::runner::Error;
use crate::driver::runner::Runner;
use crate::load::{Job, Load};
use crate::panics::{self, Panic};
use crate::record::batch::{Origin, to_batch};
use crate::schedule::shared::Shared;
use crate::transport::target::Target;

/// Any thread may call it. [`Driver::take`] and [`Driver::meter`] never wait for the other calls.
pub struct Driver {
    shared: Arc<Shared>,
    runner: Arc<Runner>,
    ended: Mutex<Receiver<Result<(), Error>>>,
}

impl Driver {
    /// Nothing is sent before [`Driver::begin`], so that the first jobs can be queued.
    ///
    /// There must be a target, and the first must know the secrets of them all.
    pub fn new(targets: Vec<Arc<Target>>, load: Load) -> io::Result<Self> {
        let shared = Arc::new(Shared::new(targets, load));
        let runner = Arc::new(Runner::new(shared.clone()));
        let (report, ended) = channel();
        let for_thread = runner.clone();
        thread::Builder::new()
            .name("llmload-driver".into())
            .spawn(move || report.send(for_thread.run()))?;
        Ok(Self {
            shared,
            runner,
            ended: Mutex::new(ended),
        })
    }

    /// Returns the bytes that the job holds while it waits.
    pub fn submit(&self, job: Job) -> i64 {
        self.shared.dispatcher.submit(job)
    }

    /// No more jobs will come: the load ends when those queued have run.
    pub fn close(&self) {
        self.shared.dispatcher.close();
    }

    pub fn begin(&self) {
        self.runner.begin.notify_one();
    }

    /// For a load that starts with others, once it has begun: when its clock is to start.
    pub fn start_at(&self, ns: i64) {
        self.shared.start_ns.send_replace(Some(ns));
    }

    /// The load needs no more requests for its `min_requests`, as other machines have sent them.
    pub fn waive_min_requests(&self) {
        self.shared.dispatcher.waive_min_requests();
        self.shared.stop_if_spent();
    }

    /// Puts more threads to work. They take over streams from the busy ones.
    pub fn set_workers(&self, workers: usize) {
        self.runner.wanted_workers.send_replace(workers);
    }

    /// Starts no more requests, and lets the open ones finish.
    pub fn stop_sending(&self) {
        self.shared.stop_sending();
    }

    /// Closes every connection. Open requests are recorded as cancelled.
    pub fn cancel(&self) {
        self.runner.cancel.notify_one();
    }

    /// Whether the load has ended, with all its records filed. An error is returned only once.
    pub fn wait(&self, timeout: Duration) -> Result<bool, Error> {
        match self.ended.lock().recv_timeout(timeout) {
            Ok(result) => result.map(|()| true),
            Err(RecvTimeoutError::Disconnected) => Ok(true),
            Err(RecvTimeoutError::Timeout) => Ok(false),
        }
    }

    /// The live counts, by their names.
    pub fn meter(&self) -> HashMap<&'static str, i64> {
        let workers = self.shared.crew.working().iter();
        let reading = self.shared.meter.read(workers.map(|worker| &worker.counts));
        reading.into_iter().collect()
    }

    /// The next batch of the requests that have ended, if there are any. In a load that has a
    /// tokenizer, `count_tokens` gets the text of each reply that the server did not count.
    pub fn take<E>(
        &self,
        mut count_tokens: impl FnMut(&str) -> Result<i64, E>,
    ) -> Result<Result<Option<RecordBatch>, E>, Panic> {
        let Shared {
            load,
            targets,
            crew,
            ..
        } = &*self.shared;
        panics::catch(|| {
            #[cfg(test)]
            panics::panic_if_asked(load, "taker");
            let queues = crew.working().iter().map(|worker| &worker.records);
            let longest_waiting = queues.min_by_key(|one| one.oldest_end_ns().unwrap_or(i64::MAX));
            let taken = longest_waiting.map(|records| records.take(&targets[0].spec.secrets));
            let mut taken = taken.unwrap_or_default();
            for record in &mut taken {
                record.seen.count_text(&mut count_tokens)?;
            }
            let origin = Origin {
                cell_id: &load.cell_id,
                machine: load.starts_with_others.then_some(load.share.machine as i32),
                targets: targets.iter().map(|one| one.spec.name.as_deref()).collect(),
            };
            Ok((!taken.is_empty()).then(|| to_batch(&origin, &taken)))
        })
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.cancel();
    }
}
