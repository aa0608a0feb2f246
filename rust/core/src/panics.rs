//! A panic is a bug of ours. tokio would swallow it, so it is caught here and made an error.

use std::any::Any;
use std::fmt;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::OnceLock;
use std::task::Poll;

use tokio::sync::Notify;

#[derive(Clone, Debug)]
pub struct Panic(String);

impl Panic {
    fn from_payload(payload: Box<dyn Any + Send>) -> Self {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let literal = payload.downcast_ref::<&str>().copied();
        Self(formatted.or(literal).unwrap_or("no message").to_owned())
    }
}

impl fmt::Display for Panic {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "llmload's core panicked: {}", self.0)
    }
}

pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Panic> {
    catch_unwind(AssertUnwindSafe(work)).map_err(Panic::from_payload)
}

/// Keeps the first panic among a load's threads and tasks, and wakes whoever ends the load.
#[derive(Default)]
pub(crate) struct Panics {
    first: OnceLock<Panic>,
    happened: Notify,
}

impl Panics {
    /// `None` means that `work` panicked.
    pub fn guard<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        catch(work).map_err(|panic| self.report(panic)).ok()
    }

    /// Runs the future that `make` gives. Taking the future itself would double the task's size.
    pub async fn guard_task<F: Future>(&self, make: impl FnOnce() -> F) -> Option<F::Output> {
        let mut future = pin!(make());
        poll_fn(|cx| match self.guard(|| future.as_mut().poll(cx)) {
            Some(poll) => poll.map(Some),
            None => Poll::Ready(None),
        })
        .await
    }

    pub fn first(&self) -> Option<Panic> {
        self.first.get().cloned()
    }

    pub async fn happened(&self) {
        self.happened.notified().await;
    }

    #[cold]
    fn report(&self, panic: Panic) {
        self.first.get_or_init(|| panic);
        self.happened.notify_one();
    }
}

/// Lets a test choose where a load panics, by the name of its cell.
#[cfg(test)]
pub(crate) fn panic_if_asked(load: &crate::load::Load, place: &str) {
    assert!(load.cell_id != place, "a test asked for it in the {place}");
}
