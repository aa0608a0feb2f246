//! One client's socket, with what has been read from it and what is still to be written.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Instant;

use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};

use crate::reply::Stream;
use crate::request::{self, Request};

const LEAST_READ_BYTES: usize = 8 << 10;

pub struct Connection {
    socket: TcpStream,
    /// Its name in epoll's events.
    key: u64,
    /// Only the first `received` bytes are the request's. The rest is room to read into.
    input: Vec<u8>,
    received: usize,
    pub output: Vec<u8>,
    written: usize,
    /// Whether the socket has refused part of `output`.
    pub is_full: bool,
    /// When the latest request began to arrive.
    pub asked_at: Instant,
    pub stream: Option<Stream>,
}

impl Connection {
    pub fn new(socket: TcpStream, key: u64, epoll: &Epoll) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, key))?;
        Ok(Self {
            socket,
            key,
            input: Vec::new(),
            received: 0,
            output: Vec::new(),
            written: 0,
            is_full: false,
            asked_at: Instant::now(),
            stream: None,
        })
    }

    /// Reads once, and returns the request if that completes it.
    pub fn receive(&mut self) -> io::Result<Option<Request>> {
        if self.input.len() < self.received + LEAST_READ_BYTES {
            self.input.resize(2 * self.received + LEAST_READ_BYTES, 0);
        }
        let length = match self.socket.read(&mut self.input[self.received..]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
            other => other?,
        };
        if self.stream.is_some() {
            return Err(io::Error::other(
                "a request came before the last reply had ended",
            ));
        }
        if self.received == 0 {
            self.asked_at = Instant::now();
        }
        self.received += length;
        let request = request::parse(&self.input[..self.received])?;
        if request.is_some() {
            self.received = 0;
        }
        Ok(request)
    }

    /// Writes once, and has epoll report room for as long as something is left.
    pub fn flush(&mut self, epoll: &Epoll) -> io::Result<()> {
        self.written += match self.socket.write(&self.output[self.written..]) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            other => other?,
        };
        let is_full = self.written < self.output.len();
        if !is_full {
            self.output.clear();
            self.written = 0;
        }
        if is_full != self.is_full {
            self.is_full = is_full;
            let mut wanted = EpollFlags::EPOLLIN;
            wanted.set(EpollFlags::EPOLLOUT, is_full);
            epoll.modify(&self.socket, &mut EpollEvent::new(wanted, self.key))?;
        }
        Ok(())
    }
}
