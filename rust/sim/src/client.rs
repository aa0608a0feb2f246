//! A client's link, which its connection's task shares with the engine while a reply is made.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, Waker};

use llmload_core::transport::link::Link;

pub struct Client {
    pub link: RefCell<Link>,
    /// The engine has more of a reply to send.
    pub awaits_tokens: Cell<bool>,
    pub gone: Cell<bool>,
    /// Wakes the connection's task.
    waker: Cell<Option<Waker>>,
}

impl Client {
    pub fn new(link: Link) -> Self {
        Self {
            link: RefCell::new(link),
            awaits_tokens: Cell::new(false),
            gone: Cell::new(false),
            waker: Cell::new(None),
        }
    }

    pub fn queue(&self, bytes: &[u8]) {
        // A broken link shows when the connection's task next uses it.
        let _ = self.link.borrow_mut().queue(bytes);
    }

    /// Sends what the socket takes now, and leaves the rest to the connection's task.
    pub fn flush(&self) {
        let mut link = self.link.borrow_mut();
        let all_sent = link.try_flush().is_ok() && link.unsent() == 0;
        let task_has_work = !all_sent || !self.awaits_tokens.get();
        if task_has_work && let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    pub async fn write(&self, bytes: &[u8]) -> io::Result<()> {
        self.link.borrow_mut().queue(bytes)?;
        poll_fn(|cx| self.link.borrow_mut().poll_flush(cx)).await
    }

    /// Sends what the engine has queued. It is ready once the whole reply has gone.
    pub fn poll_reply_sent(&self, cx: &mut Context) -> Poll<io::Result<()>> {
        self.waker.set(Some(cx.waker().clone()));
        let flushed = self.link.borrow_mut().poll_flush(cx)?.is_ready();
        if flushed && !self.awaits_tokens.get() {
            Poll::Ready(Ok(()))
        } else {
            Poll::Pending
        }
    }
}
