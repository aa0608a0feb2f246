//! What all the tasks of one load share.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use crate::load::Load;
use crate::panics::Panics;
use crate::record::meter::Meter;
use crate::record::queue::RecordQueue;
use crate::schedule::rules::StopRule;
use crate::transport::pool::Pool;
use crate::transport::target::Target;

pub struct Shared {
    pub target: Arc<Target>,
    pub load: Load,
    pub meter: Meter,
    pub pool: Pool,
    pub records: RecordQueue,
    pub panics: Panics,
    stopping: watch::Sender<bool>,
}

impl Shared {
    pub fn new(target: Arc<Target>, load: Load) -> Self {
        Self {
            target,
            load,
            meter: Meter::default(),
            pool: Pool::default(),
            records: RecordQueue::default(),
            panics: Panics::default(),
            stopping: watch::Sender::new(false),
        }
    }

    /// Whether a request that can start at `ns` is still wanted.
    pub fn admit(&self, ns: i64) -> bool {
        let elapsed_ns = ns.saturating_sub(self.meter.start_ns.get());
        StopRule::of(&self.load).admits(elapsed_ns, || self.meter.admitted.add(1))
    }

    pub fn stop_sending(&self) {
        self.stopping.send_replace(true);
    }

    pub async fn sending_stopped(&self) {
        // It fails only without a sender, and `self` holds that.
        let _ = self
            .stopping
            .subscribe()
            .wait_for(|&stopping| stopping)
            .await;
    }

    /// Returns false if sending stopped first.
    pub async fn pause(&self, length: Duration) -> bool {
        if length.is_zero() {
            return !*self.stopping.borrow();
        }
        tokio::time::timeout(length, self.sending_stopped())
            .await
            .is_err()
    }
}
