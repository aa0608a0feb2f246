//! Holds back a runtime's worker threads until they are needed. One busy thread costs less than
//! several that keep waking each other.

use parking_lot::{Condvar, Mutex};

pub struct Crew {
    size: usize,
    /// How many threads have reported, and how many may work.
    state: Mutex<(usize, usize)>,
    changed: Condvar,
}

impl Crew {
    pub fn new(size: usize, working: usize) -> Self {
        Self {
            size,
            state: Mutex::new((0, working)),
            changed: Condvar::new(),
        }
    }

    /// Each thread calls this as it starts, and waits here for its turn.
    pub fn report(&self) {
        let mut state = self.state.lock();
        let place = state.0;
        state.0 += 1;
        self.changed
            .wait_while(&mut state, |state| (state.1..self.size).contains(&place));
    }

    pub fn set_working(&self, working: usize) {
        self.state.lock().1 = working;
        self.changed.notify_all();
    }

    pub fn working(&self) -> usize {
        self.state.lock().1
    }
}
