//! A TCP socket, whichever way it is read, and its move from one thread to another.

use std::io::{self, ErrorKind, IoSlice};
use std::task::{Context, Poll};

use tokio::net::TcpStream;

use crate::clock::Arrival;
use crate::transport::polled;
use crate::transport::ring::{Ring, RingSocket};

pub enum Channel {
    Polled(TcpStream),
    Ringed(RingSocket),
    /// No thread reads it.
    Loose(std::net::TcpStream),
    /// A move failed.
    Lost,
}

impl Channel {
    pub fn try_write(&self, slices: &[IoSlice]) -> io::Result<usize> {
        match self {
            Self::Polled(tcp) => polled::try_write(tcp, slices),
            Self::Ringed(socket) => socket.try_write(slices),
            Self::Loose(_) | Self::Lost => Err(ErrorKind::NotConnected.into()),
        }
    }

    pub fn poll_write(&self, cx: &mut Context, slices: &[IoSlice]) -> Poll<io::Result<usize>> {
        match self {
            Self::Polled(tcp) => polled::poll_write(tcp, cx, slices),
            Self::Ringed(socket) => socket.poll_write(cx, slices),
            Self::Loose(_) | Self::Lost => Poll::Ready(Err(ErrorKind::NotConnected.into())),
        }
    }

    pub fn poll_receive(
        &mut self,
        cx: &mut Context,
        sink: &mut impl FnMut(&[u8], Arrival) -> io::Result<()>,
    ) -> Poll<io::Result<Option<Arrival>>> {
        match self {
            Self::Polled(tcp) => polled::poll_receive(tcp, cx, sink),
            Self::Ringed(socket) => socket.poll_receive(cx, sink),
            Self::Loose(_) | Self::Lost => Poll::Ready(Err(ErrorKind::NotConnected.into())),
        }
    }

    /// Returns whether it is loose. If not, ask again after the next read.
    pub fn try_loosen(&mut self) -> io::Result<bool> {
        *self = match std::mem::replace(self, Self::Lost) {
            Self::Polled(tcp) => Self::Loose(tcp.into_std()?),
            Self::Ringed(mut socket) => match socket.try_remove() {
                Some(tcp) => Self::Loose(tcp),
                None => Self::Ringed(socket),
            },
            unread => unread,
        };
        Ok(matches!(self, Self::Loose(_)))
    }

    /// Has a loose socket read by the calling thread: through its ring, if it has one.
    pub fn fasten(&mut self, ring: Option<&Ring>) -> io::Result<()> {
        *self = match (std::mem::replace(self, Self::Lost), ring) {
            (Self::Loose(tcp), Some(ring)) => Self::Ringed(ring.add(tcp)?),
            (Self::Loose(tcp), None) => Self::Polled(TcpStream::from_std(tcp)?),
            (fastened, _) => fastened,
        };
        Ok(())
    }
}
