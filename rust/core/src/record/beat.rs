//! A worker's watch on its own lateness, and on how long it may rest.

use std::time::Duration;

use crate::clock::now_ns;
use crate::record::meter::{Count, LoadCounts, WorkerCounts};

const BEAT: Duration = Duration::from_millis(10);
/// A beat later than this is a stall, not scheduling jitter.
const STALL_NS: i64 = 20_000_000;
/// With fewer streams than this, wake-ups are too rare to be worth gathering.
const NAP_FROM_STREAMS: i64 = 64;
/// A nap is well under one stream's gap between tokens, so that no two of them share a read.
const NAPS_IN_A_TOKEN_GAP: i64 = 16;
const MAX_NAP_NS: i64 = 1_000_000;

#[derive(Default)]
pub struct Heart {
    /// The worker's requests that are between their first token and their end.
    pub decoding: Count,
    last_beat_ns: Count,
    nap_ns: Count,
}

/// The counts at one end of a beat.
struct Mark {
    ns: i64,
    reads: i64,
    stamped_reads: i64,
}

impl Mark {
    fn of(counts: &WorkerCounts) -> Self {
        Self {
            ns: now_ns(),
            reads: counts.reads.get(),
            stamped_reads: counts.stamped_reads.get(),
        }
    }
}

impl Heart {
    /// Runs for as long as the worker does. With `may_nap`, it also sets how long that may rest.
    pub async fn watch(&self, load: &LoadCounts, own: &WorkerCounts, may_nap: bool) {
        self.last_beat_ns.set(now_ns());
        loop {
            let before = Mark::of(own);
            tokio::time::sleep(BEAT).await;
            let after = Mark::of(own);
            self.beat(load, after.ns);
            if may_nap && after.reads > before.reads {
                self.nap_ns.set(self.harmless_nap_ns(&before, &after));
            }
        }
    }

    /// Notes a stall since the last beat. The end of the load is a beat too: the reads that
    /// follow a stall can end it before the watcher wakes.
    pub fn beat(&self, load: &LoadCounts, now_ns: i64) {
        let last_beat_ns = self.last_beat_ns.raise_to(now_ns);
        let start_ns = load.start_ns.get();
        // Handshakes before the clock starts delay nothing that is measured.
        let due_ns = last_beat_ns.max(start_ns) + BEAT.as_nanos() as i64;
        if start_ns > 0 && last_beat_ns > 0 && now_ns - due_ns > STALL_NS {
            // Time in which several workers were stalled counts once.
            let counted_until_ns = load.stalled_until_ns.raise_to(now_ns);
            let uncounted_ns = now_ns - due_ns.max(counted_until_ns);
            load.stalled_ns.add(uncounted_ns.max(0));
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
    pub fn nap(&self) {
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
        let (heart, load) = (Heart::default(), LoadCounts::default());
        heart.beat(&load, 10 * MS);
        heart.beat(&load, 1000 * MS);
        assert_eq!(load.stalled_ns.get(), 0, "still connecting");

        load.start_ns.set(2000 * MS);
        heart.beat(&load, 2510 * MS);
        assert_eq!(load.stalled_ns.get(), 500 * MS);

        heart.beat(&load, 2525 * MS);
        assert_eq!(load.stalled_ns.get(), 500 * MS, "only jitter");
    }

    #[test]
    fn a_stall_of_several_workers_counts_once_and_a_new_worker_has_none() {
        let (hearts, load) = (<[Heart; 3]>::default(), LoadCounts::default());
        load.start_ns.set(1000 * MS);
        hearts[0].beat(&load, 1000 * MS);
        hearts[1].beat(&load, 1000 * MS);
        hearts[0].beat(&load, 1510 * MS);
        hearts[1].beat(&load, 1610 * MS);
        hearts[2].beat(&load, 9000 * MS);
        assert_eq!(load.stalled_ns.get(), 600 * MS);
    }
}
