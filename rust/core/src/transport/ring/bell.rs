//! Wakes a worker whose ring has work.
//!
//! The ring's own signal, an eventfd, is never lost, but Linux may hold it back for tens of
//! milliseconds. So the sockets ring the bell too, through an epoll whose events are never taken.

use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags};
use nix::sys::eventfd::{EfdFlags, EventFd};
use tokio::io::unix::AsyncFd;

use crate::transport::socket::watch_for_reading;

pub struct Bell {
    epoll: Epoll,
    signal: EventFd,
}

impl Bell {
    pub fn new() -> io::Result<Self> {
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        // It is ready from the start and stays first in line, so no check of the epoll looks at a
        // socket.
        let signal = EventFd::from_value_and_flags(1, EfdFlags::EFD_CLOEXEC)?;
        epoll.add(&signal, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        Ok(Self { epoll, signal })
    }

    /// For the ring.
    pub fn signal(&self) -> BorrowedFd<'_> {
        self.signal.as_fd()
    }

    /// It becomes ready anew each time that the bell rings.
    pub fn listen(&self) -> io::Result<AsyncFd<OwnedFd>> {
        watch_for_reading(self.epoll.0.try_clone()?)
    }

    pub fn attach(&self, tcp: &TcpStream) -> io::Result<()> {
        let events = EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT, 0);
        Ok(self.epoll.add(tcp, events)?)
    }

    /// Closing a socket does this too.
    pub fn detach(&self, tcp: &TcpStream) {
        // This fails only for one that was never attached.
        let _ = self.epoll.delete(tcp);
    }
}
