//! The CPU time of a set of threads. Their clocks are read from outside, so they do no work for it.

use std::thread::{self, ThreadId};
use std::time::Duration;

use nix::time::ClockId;
use parking_lot::Mutex;

#[derive(Default)]
pub struct CpuTime(Mutex<Threads>);

#[derive(Default)]
struct Threads {
    running: Vec<Counted>,
    ended_ns: i64,
}

struct Counted {
    thread: ThreadId,
    clock: ClockId,
    entered_ns: i64,
}

impl Counted {
    fn used_ns(&self) -> i64 {
        read_ns(self.clock) - self.entered_ns
    }
}

impl CpuTime {
    /// Counts the calling thread from now on. It must call [`CpuTime::leave`] before it ends.
    pub fn enter(&self) {
        let mut threads = self.0.lock();
        let Some(clock) = own_clock() else { return };
        if threads.running.iter().any(|counted| counted.clock == clock) {
            return;
        }
        threads.running.push(Counted {
            thread: thread::current().id(),
            clock,
            entered_ns: read_ns(clock),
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

fn read_ns(clock: ClockId) -> i64 {
    clock
        .now()
        .map_or(0, |time| Duration::from(time).as_nanos() as i64)
}

#[cfg(target_os = "linux")]
#[expect(
    unsafe_code,
    reason = "no safe call names a thread's clock so that others can read it"
)]
fn own_clock() -> Option<ClockId> {
    use nix::libc::{pthread_getcpuclockid, pthread_self};

    let mut clock = 0;
    // SAFETY: the calling thread is alive, and `clock` is a valid place for the answer.
    let status = unsafe { pthread_getcpuclockid(pthread_self(), &mut clock) };
    (status == 0).then(|| ClockId::from_raw(clock))
}

/// Other systems have no such clock, so the whole process counts, once.
#[cfg(not(target_os = "linux"))]
fn own_clock() -> Option<ClockId> {
    Some(ClockId::CLOCK_PROCESS_CPUTIME_ID)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    const WORK_NS: i64 = 30_000_000;

    fn work() {
        let own_ns = || read_ns(ClockId::CLOCK_THREAD_CPUTIME_ID);
        let until_ns = own_ns() + WORK_NS;
        while own_ns() < until_ns {}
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
