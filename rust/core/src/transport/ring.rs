//! Reads sockets through io_uring: one system call brings the bytes and stamps of many.
//!
//! Each worker has a ring of its own. Its lock is there for safety, and no other thread takes it
//! but to move a connection away.

mod bell;
mod kernel;
mod sockets;
#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::net::TcpStream;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;

use crate::clock::Arrival;
use crate::transport::ring::bell::Bell;
use crate::transport::ring::sockets::Sockets;
use crate::transport::socket::write_slices;

#[derive(Clone)]
pub struct Ring(Arc<Mutex<Sockets>>);

impl Ring {
    /// Nothing is read unless the future runs, as a task of the calling thread. It ends only with
    /// an error. That thread must call [`Ring::close`] afterwards.
    pub fn new() -> io::Result<(Self, impl Future<Output = io::Error> + Send)> {
        let bell = Bell::new()?;
        let ringing = bell.listen()?;
        let sockets = Arc::new(Mutex::new(Sockets::new(bell)?));
        let ring = Self(sockets.clone());
        let run_round = move |cx: &mut Context| {
            while let Poll::Ready(rung) = ringing.poll_read_ready(cx) {
                rung?.clear_ready();
            }
            sockets.lock().run_round(cx.waker())
        };
        let rounds = poll_fn(move |cx| run_round(cx).map_or_else(Poll::Ready, |()| Poll::Pending));
        Ok((ring, rounds))
    }

    pub fn close(&self) {
        self.0.lock().close();
    }

    /// `tcp` must not block.
    pub fn add(&self, tcp: TcpStream) -> io::Result<RingSocket> {
        Ok(RingSocket {
            slot: Some(self.0.lock().add(tcp)?),
            ring: self.clone(),
        })
    }
}

pub struct RingSocket {
    ring: Ring,
    slot: Option<usize>,
}

impl RingSocket {
    fn slot(&self) -> usize {
        self.slot.expect("a socket that was removed is not used")
    }

    pub fn poll_receive(
        &mut self,
        cx: &mut Context,
        sink: &mut impl FnMut(&[u8], Arrival) -> io::Result<()>,
    ) -> Poll<io::Result<Option<Arrival>>> {
        let mut sockets = self.ring.0.lock();
        sockets.poll_receive(self.slot(), cx.waker(), sink)
    }

    /// A write is a system call of its own, so that the time of sending is known.
    pub fn try_write(&self, slices: &[IoSlice]) -> io::Result<usize> {
        write_slices(self.ring.0.lock().tcp(self.slot()), slices)
    }

    pub fn poll_write(&self, cx: &mut Context, slices: &[IoSlice]) -> Poll<io::Result<usize>> {
        match self.try_write(slices) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.ring.0.lock().wait_for_room(self.slot(), cx.waker());
                Poll::Pending
            }
            written => Poll::Ready(written),
        }
    }

    /// Takes the socket off the ring. If it cannot yet, ask again after the next read.
    pub fn try_remove(&mut self) -> Option<TcpStream> {
        let tcp = self.ring.0.lock().try_remove(self.slot())?;
        self.slot = None;
        Some(tcp)
    }
}

impl Drop for RingSocket {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            self.ring.0.lock().abandon(slot);
        }
    }
}
