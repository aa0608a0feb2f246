//! A load's workers. Each is one thread with a runtime, a ring, counts and records of its own, so
//! that a token touches nothing that another thread writes to.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use tokio::runtime::Handle;

use crate::prefetch::prefetch_all;
use crate::record::beat::Heart;
use crate::record::meter::WorkerCounts;
use crate::record::queue::RecordQueue;
use crate::transport::link::Link;
use crate::transport::pool::Pool;
use crate::transport::ring::Ring;

#[derive(Default)]
pub struct Worker {
    pub index: usize,
    pub counts: WorkerCounts,
    pub heart: Heart,
    pub records: RecordQueue,
    /// One for each target.
    pub pools: Vec<Pool>,
    /// Its thread sets this, if it can, before it runs any task.
    pub ring: OnceLock<Ring>,
    runtime: OnceLock<Handle>,
}

pub struct Crew {
    workers: Vec<Worker>,
    working: AtomicUsize,
}

impl Crew {
    pub fn new(size: usize, targets: usize) -> Self {
        let worker = |index| Worker {
            index,
            pools: (0..targets).map(|_| Pool::default()).collect(),
            ..Worker::default()
        };
        Self {
            workers: (0..size).map(worker).collect(),
            working: AtomicUsize::new(0),
        }
    }

    /// Those that have been put to work.
    pub fn working(&self) -> &[Worker] {
        &self.workers[..self.working.load(Ordering::Acquire)]
    }

    /// Puts the next worker to work. There must be one, and only one thread may call this.
    pub fn enlist(&self, runtime: Handle) -> &Worker {
        let worker = &self.workers[self.working().len()];
        worker.runtime.get_or_init(|| runtime);
        self.working.fetch_add(1, Ordering::Release);
        worker
    }

    /// The worker whose turn it is, as things are dealt round them.
    pub fn dealt(&self, number: usize) -> &Worker {
        let working = self.working();
        &working[number % working.len()]
    }

    /// An idle connection: the worker's own, if it has one.
    pub fn idle_link(&self, worker: &Worker, target: usize) -> Option<Link> {
        let any_other = || {
            self.working()
                .iter()
                .find_map(|other| other.pools[target].take())
        };
        worker.pools[target].take().or_else(any_other)
    }
}

thread_local! {
    /// Where the task that is being polled has asked to go on.
    static DESTINATION: Cell<Option<Handle>> = const { Cell::new(None) };
}

impl Worker {
    pub fn runtime(&self) -> &Handle {
        self.runtime.get().expect("only a working one is given out")
    }

    /// Runs a task that may call [`Worker::take_over`].
    pub fn spawn(&self, task: Task) {
        self.runtime().spawn(Movable(Some(task)));
    }

    /// Moves the calling task to this worker's thread.
    pub async fn take_over(&self) {
        let mut destination = Some(self.runtime().clone());
        poll_fn(|_| {
            let Some(runtime) = destination.take() else {
                return Poll::Ready(());
            };
            DESTINATION.set(Some(runtime));
            Poll::Pending
        })
        .await;
    }
}

pub type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

struct Movable(Option<Task>);

impl Future for Movable {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<()> {
        let task = self.0.as_mut().expect("it is not polled after its end");
        prefetch_all(&**task);
        let progress = task.as_mut().poll(cx);
        let Some(destination) = DESTINATION.take() else {
            return progress;
        };
        destination.spawn(Self(self.0.take()));
        Poll::Ready(())
    }
}
