//! Idle connections, newest first. There is no cap: a request that finds none opens its own.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::transport::link::Link;

/// The engines close a connection after 5 s of silence.
const MAX_IDLE: Duration = Duration::from_secs(4);

struct Idle {
    link: Link,
    since: Instant,
}

#[derive(Default)]
pub struct Pool(Mutex<VecDeque<Idle>>);

impl Pool {
    pub fn put(&self, link: Link) {
        let since = Instant::now();
        self.0.lock().push_back(Idle { link, since });
    }

    pub fn take(&self) -> Option<Link> {
        let mut pool = self.0.lock();
        let is_stale = |idle: &Idle| idle.since.elapsed() > MAX_IDLE;
        while pool.front().is_some_and(is_stale) {
            pool.pop_front();
        }
        std::iter::from_fn(|| pool.pop_back()).find_map(|idle| idle.link.if_open())
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }

    pub fn clear(&self) {
        self.0.lock().clear();
    }
}
