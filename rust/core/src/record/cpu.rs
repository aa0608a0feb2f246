//! The CPU time of a set of threads. Their clocks are read from outside, so they do no work for it.

use std::thread::{self, ThreadId};

use parking_lot::Mutex;

use crate::record::thread_clock::ThreadClock;

#[derive(Default)]
pub struct CpuTime(Mutex<Threads>);

#[derive(Default)]
struct Threads {
    running: Vec<Counted>,
    ended_ns: i64,
}

struct Counted {
    thread: ThreadId,
    clock: ThreadClock,
    entered_ns: i64,
}

impl Counted {
    fn used_ns(&self) -> i64 {
        self.clock.used_ns() - self.entered_ns
    }
}

impl CpuTime {
    /// Counts the calling thread from now on. It must call [`CpuTime::leave`] before it ends.
    pub fn enter(&self) {
        let mut threads = self.0.lock();
        let thread = thread::current().id();
        if threads
            .running
            .iter()
            .any(|counted| counted.thread == thread)
        {
            return;
        }
        let Some(clock) = ThreadClock::of_caller() else {
            return;
        };
        threads.running.push(Counted {
            thread,
            entered_ns: clock.used_ns(),
            clock,
        });
    }

    /// Keeps the calling thread's time, since its clock ends with it.
    pub fn leave(&self) {
        let mut threads = self.0.lock();
        let caller = thread::current().id();
        let place = threads
            .running
            .iter()
            .position(|counted| counted.thread == caller);
        if let Some(place) = place {
            threads.ended_ns += threads.running.swap_remove(place).used_ns();
        }
    }

    pub fn used_ns(&self) -> i64 {
        let threads = self.0.lock();
        let running_ns: i64 = threads.running.iter().map(Counted::used_ns).sum();
        threads.ended_ns + running_ns
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORK_NS: i64 = 30_000_000;

    fn work() {
        let own = ThreadClock::of_caller().unwrap();
        let until_ns = own.used_ns() + WORK_NS;
        while own.used_ns() < until_ns {}
    }

    #[test]
    fn a_thread_counts_while_it_runs_and_after_it_ends() {
        let cpu = CpuTime::default();
        let read_from_outside = || thread::scope(|scope| scope.spawn(|| cpu.used_ns()).join());
        let counted_thread = || {
            cpu.enter();
            work();
            let used_ns = read_from_outside().unwrap();
            cpu.leave();
            used_ns
        };
        let running_ns = thread::scope(|scope| scope.spawn(counted_thread).join()).unwrap();
        assert!(running_ns >= WORK_NS);
        assert!(cpu.used_ns() >= running_ns);
    }

    #[test]
    fn other_threads_do_not_count() {
        let cpu = CpuTime::default();
        cpu.enter();
        cpu.leave();
        let before_ns = cpu.used_ns();
        work();
        assert_eq!(cpu.used_ns(), before_ns);
    }
}
