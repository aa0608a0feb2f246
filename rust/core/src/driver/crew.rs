//! Holds back a runtime's worker threads until they are needed. One busy thread costs less than
//! several that keep waking each other.

use parking_lot::{Condvar, Mutex};

pub struct Crew {
    size: usize,
    counts: Mutex<Counts>,
    changed: Condvar,
}

struct Counts {
    started: usize,
    working: usize,
}

impl Crew {
    pub fn new(size: usize, working: usize) -> Self {
        let counts = Mutex::new(Counts {
            started: 0,
            working,
        });
        Self {
            size,
            counts,
            changed: Condvar::new(),
        }
    }

    /// Each of the runtime's threads calls this as it starts.
    pub fn wait_until_needed(&self) {
        let mut counts = self.counts.lock();
        let place = counts.started;
        counts.started += 1;
        // A thread that starts after the workers is there for a name look-up.
        if place < self.size {
            self.changed
                .wait_while(&mut counts, |counts| place >= counts.working);
        }
    }

    pub fn grow_to(&self, working: usize) {
        let mut counts = self.counts.lock();
        counts.working = counts.working.max(working);
        self.changed.notify_all();
    }

    pub fn working(&self) -> usize {
        self.counts.lock().working
    }
}
