//! Idle connections, newest first. There is no cap: a request that finds none opens its own.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::transport::link::Link;

/// The engines close a connection after 5 s of silence.
const MAX_IDLE: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Pool(Mutex<VecDeque<(Link, Instant)>>);

impl Pool {
    pub fn put(&self, link: Link) {
        self.0.lock().push_back((link, Instant::now()));
    }

    pub fn take(&self) -> Option<Link> {
        let mut idle = self.0.lock();
        while idle
            .front()
            .is_some_and(|(_, since)| since.elapsed() > MAX_IDLE)
        {
            idle.pop_front();
        }
        idle.pop_back().map(|(link, _)| link)
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
