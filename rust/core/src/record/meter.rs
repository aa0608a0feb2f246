//! Live counts of a running load. Those that every token adds to are kept apart for each worker.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use crate::clock::now_ns;
use crate::record::cpu::CpuTime;

#[derive(Default)]
pub struct Count(AtomicI64);

impl Count {
    /// Returns the value before.
    pub fn add(&self, amount: i64) -> i64 {
        self.0.fetch_add(amount, Relaxed)
    }

    /// A cheaper `add`, for a count that only one thread changes.
    pub fn add_alone(&self, amount: i64) {
        self.set(self.get() + amount);
    }

    /// Returns the value before.
    pub fn raise_to(&self, value: i64) -> i64 {
        self.0.fetch_max(value, Relaxed)
    }

    pub fn set(&self, value: i64) {
        self.0.store(value, Relaxed);
    }

    pub fn get(&self) -> i64 {
        self.0.load(Relaxed)
    }
}

/// Declares counts once, as fields and as the names that a reading gives them.
macro_rules! counts {
    ($(#[$about:meta])* $counts:ident { $($(#[$doc:meta])* $name:ident,)* }) => {
        $(#[$about])*
        #[derive(Default)]
        // No two sets share a cache line.
        #[repr(align(128))]
        pub struct $counts {
            $($(#[$doc])* pub $name: Count),*
        }

        impl $counts {
            fn named(&self) -> Vec<(&'static str, i64)> {
                vec![$((stringify!($name), self.$name.get())),*]
            }
        }
    };
}

counts!(LoadCounts {
    /// When the clock started; 0 while connections are still opening.
    start_ns,
    /// 1 once those connections are open.
    connected,
    queued_jobs,
    queued_bytes,
    /// Requests after the warm-up that were put to the stop rule.
    admitted,
    /// Jobs whose first turn was started.
    conversations,
    started,
    completed,
    failed,
    /// Requests between their first token and their end.
    decoding,
    /// Streams that have had a token.
    streams_heard,
    /// The part of `tokens` in requests that have ended. It is read first, so it is never more.
    ended_tokens,
    /// The time in which some worker was not running when it should have been.
    stalled_ns,
    /// When the last such time ended.
    stalled_until_ns,
    /// The workers that read through io_uring, and those that do not.
    ring_workers,
    polling_workers,
});

counts!(
    /// Only its worker's thread adds to these.
    WorkerCounts {
        tokens,
        /// Tokens after each request's first read, and the sum of the gaps before them. Their
        /// ratio is the speed of a stream, whatever the moment of reading it.
        paced_tokens,
        paced_ns,
        /// Reads that brought tokens, and how many of them had a kernel stamp.
        reads,
        stamped_reads,
        /// The sum, over those reads, of how long the bytes waited for us.
        read_wait_ns,
    }
);

#[derive(Default)]
pub(crate) struct Meter {
    pub cpu: CpuTime,
    pub load: LoadCounts,
}

impl Meter {
    /// Every count by its name, with the workers' own summed.
    pub fn read<'a>(
        &self,
        workers: impl Iterator<Item = &'a WorkerCounts>,
    ) -> Vec<(&'static str, i64)> {
        let mut reading = vec![("now_ns", now_ns()), ("cpu_ns", self.cpu.used_ns())];
        reading.extend(self.load.named());
        let mut sums = WorkerCounts::default().named();
        for worker in workers {
            for ((_, sum), (_, count)) in sums.iter_mut().zip(worker.named()) {
                *sum += count;
            }
        }
        reading.extend(sums);
        reading
    }
}
