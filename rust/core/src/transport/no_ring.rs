//! Stands for `ring` on systems that have no io_uring. No value of these types can exist.

use std::future::Pending;
use std::io::{self, ErrorKind, IoSlice};
use std::net::TcpStream;
use std::task::{Context, Poll};

use crate::clock::Arrival;

pub enum Ring {}

impl Ring {
    pub fn new() -> io::Result<(Self, Pending<io::Error>)> {
        Err(ErrorKind::Unsupported.into())
    }

    pub fn close(&self) {}

    pub fn add(&self, _tcp: TcpStream) -> io::Result<RingSocket> {
        match *self {}
    }
}

pub enum RingSocket {}

impl RingSocket {
    pub fn poll_receive(
        &mut self,
        _cx: &mut Context,
        _sink: &mut impl FnMut(&[u8], Arrival) -> io::Result<()>,
    ) -> Poll<io::Result<Option<Arrival>>> {
        match *self {}
    }

    pub fn try_write(&self, _slices: &[IoSlice]) -> io::Result<usize> {
        match *self {}
    }

    pub fn poll_write(&self, _cx: &mut Context, _slices: &[IoSlice]) -> Poll<io::Result<usize>> {
        match *self {}
    }

    pub fn try_remove(&mut self) -> Option<TcpStream> {
        match *self {}
    }
}
