//! Live counts of a running load, and the client's watch on its own lateness.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use crate::clock::now_ns;
use crate::record::cpu::CpuTime;

const BEAT: Duration = Duration::from_millis(10);
/// A beat later than this is a stall, not scheduling jitter.
const STALL_NS: i64 = 20_000_000;
/// With fewer streams than this, wake-ups are too rare to be worth gathering.
const NAP_FROM_STREAMS: i64 = 64;
/// A nap is well under one stream's gap between tokens, so that no two of them share a read.
const NAPS_IN_A_TOKEN_GAP: i64 = 16;
const MAX_NAP_NS: i64 = 1_000_000;

#[derive(Default)]
pub struct Count(AtomicI64);

impl Count {
    /// Returns the value before.
    pub fn add(&self, amount: i64) -> i64 {
        self.0.fetch_add(amount, Relaxed)
    }

    pub fn set(&self, value: i64) {
        self.0.store(value, Relaxed);
    }

    pub fn get(&self) -> i64 {
        self.0.load(Relaxed)
    }
}

/// Declares the counts once, as fields and as the names that a reading gives them.
macro_rules! meter {
    ($($(#[$doc:meta])* $name:ident),*) => {
        #[derive(Default)]
        pub struct Meter {
            pub(crate) cpu: CpuTime,
            last_beat_ns: Count,
            $($(#[$doc])* pub $name: Count),*
        }

        impl Meter {
            pub fn read(&self) -> Vec<(&'static str, i64)> {
                vec![
                    ("now_ns", now_ns()),
                    ("cpu_ns", self.cpu.used_ns()),
                    $((stringify!($name), self.$name.get())),*
                ]
            }
        }
    };
}

meter!(
    /// When the clock started; 0 while connections are still opening.
    start_ns,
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
    tokens,
    /// Tokens after each request's first read, and the sum of the gaps before them. Their ratio is
    /// the speed of a stream, whatever the moment of reading it.
    paced_tokens,
    paced_ns,
    /// Reads that brought tokens, and how many of them had a kernel stamp.
    reads,
    stamped_reads,
    /// The sum, over those reads, of how long the bytes waited for us.
    read_wait_ns,
    /// The time in which the event loop was not running when it should have been.
    stalled_ns,
    nap_ns
);

/// The counts at one end of a beat.
struct Mark {
    ns: i64,
    reads: i64,
    stamped_reads: i64,
}

impl Meter {
    /// Runs for as long as the load does. With `may_nap`, it also sets how long the loop may rest.
    pub(crate) async fn watch(&self, may_nap: impl Fn() -> bool) {
        loop {
            let before = self.mark();
            tokio::time::sleep(BEAT).await;
            let after = self.mark();
            self.beat(after.ns);
            if after.reads > before.reads {
                let nap_ns = if may_nap() {
                    self.harmless_nap_ns(&before, &after)
                } else {
                    0
                };
                self.nap_ns.set(nap_ns);
            }
        }
    }

    fn mark(&self) -> Mark {
        Mark {
            ns: now_ns(),
            reads: self.reads.get(),
            stamped_reads: self.stamped_reads.get(),
        }
    }

    /// Notes a stall since the last beat. The end of the load is a beat too: the reads that
    /// follow a stall can end it before the watcher wakes.
    pub(crate) fn beat(&self, now_ns: i64) {
        let last_beat_ns = self.last_beat_ns.0.swap(now_ns, Relaxed);
        let start_ns = self.start_ns.get();
        // Handshakes before the clock starts delay nothing that is measured.
        let late_ns = now_ns - last_beat_ns.max(start_ns) - BEAT.as_nanos() as i64;
        if start_ns > 0 && late_ns > STALL_NS {
            self.stalled_ns.add(late_ns);
        }
    }

    fn harmless_nap_ns(&self, before: &Mark, after: &Mark) -> i64 {
        let streams = self.decoding.get();
        let reads = after.reads - before.reads;
        let all_were_stamped = after.stamped_reads - before.stamped_reads == reads;
        if streams < NAP_FROM_STREAMS || !all_were_stamped {
            return 0;
        }
        let token_gap_ns = streams * (after.ns - before.ns) / reads;
        (token_gap_ns / NAPS_IN_A_TOKEN_GAP).min(MAX_NAP_NS)
    }

    /// Lets several sockets become ready before the loop wakes. A wake-up costs more than a read,
    /// and a kernel stamp does not move while its bytes wait.
    pub(crate) fn nap(&self) {
        if self.decoding.get() >= NAP_FROM_STREAMS {
            std::thread::sleep(Duration::from_nanos(self.nap_ns.get() as u64));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: i64 = 1_000_000;

    #[test]
    fn a_late_beat_is_a_stall_from_the_moment_that_the_clock_started() {
        let meter = Meter::default();
        meter.beat(1000 * MS);
        assert_eq!(meter.stalled_ns.get(), 0, "still connecting");

        meter.start_ns.set(2000 * MS);
        meter.beat(2510 * MS);
        assert_eq!(meter.stalled_ns.get(), 500 * MS);

        meter.beat(2525 * MS);
        assert_eq!(meter.stalled_ns.get(), 500 * MS, "only jitter");
    }
}
