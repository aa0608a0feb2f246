//! The event loop: accepts, answers, and steps every stream.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, SockaddrIn, sockopt};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use crate::connection::Connection;
use crate::reply::{self, Stream};
use crate::request::Request;
use crate::truth::Truth;

/// Keys in epoll's events. A connection's is its file descriptor.
const LISTENER: u64 = u64::MAX;
const TIMER: u64 = u64::MAX - 1;
const EVENTS_AT_ONCE: usize = 16 << 10;
const UNPACED_TOKENS_A_WRITE: u64 = 256;
/// How often an idle, unpaced server looks for streams whose first token is due.
const UNPACED_TICK: Duration = Duration::from_millis(1);
const OK: &str = "200 OK";

#[derive(Clone, Copy)]
pub struct Pace {
    pub ttft: Duration,
    /// None is unpaced.
    pub step: Option<Duration>,
}

pub struct Server {
    pace: Pace,
    listener: TcpListener,
    timer: TimerFd,
    epoll: Epoll,
    /// By file descriptor.
    connections: Vec<Option<Connection>>,
    next_id: u64,
    truth: Truth,
}

impl Server {
    pub fn listen(port: u16, pace: Pace) -> io::Result<Self> {
        let listener = shared_listener(port)?;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::empty())?;
        let tick = Expiration::Interval(pace.step.unwrap_or(UNPACED_TICK).into());
        timer.set(tick, TimerSetTimeFlags::empty())?;
        let epoll = Epoll::new(EpollCreateFlags::empty())?;
        epoll.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
        epoll.add(&timer, EpollEvent::new(EpollFlags::EPOLLIN, TIMER))?;
        Ok(Self {
            pace,
            listener,
            timer,
            epoll,
            connections: Vec::new(),
            next_id: 0,
            truth: Truth::default(),
        })
    }

    pub fn run(mut self) -> io::Result<()> {
        let is_unpaced = self.pace.step.is_none();
        let mut events = vec![EpollEvent::empty(); EVENTS_AT_ONCE];
        let mut patience = EpollTimeout::NONE;
        loop {
            let ready = self.epoll.wait(&mut events, patience)?;
            let mut is_step_due = is_unpaced;
            for event in &events[..ready] {
                match event.data() {
                    LISTENER => self.accept()?,
                    TIMER => {
                        self.timer.wait()?;
                        is_step_due = true;
                    }
                    key => self.attend(key as usize, event.events()),
                }
            }
            let has_sent = is_step_due && self.step();
            patience = if has_sent && is_unpaced {
                EpollTimeout::ZERO
            } else {
                EpollTimeout::NONE
            };
        }
    }

    fn accept(&mut self) -> io::Result<()> {
        while let Ok((socket, _)) = self.listener.accept() {
            let key = socket.as_raw_fd() as usize;
            if key >= self.connections.len() {
                self.connections.resize_with(key + 1, || None);
            }
            self.connections[key] = Some(Connection::new(socket, key as u64, &self.epoll)?);
        }
        Ok(())
    }

    fn attend(&mut self, key: usize, events: EpollFlags) {
        if self.try_to_attend(key, events).is_err() {
            self.close(key);
        }
    }

    fn try_to_attend(&mut self, key: usize, events: EpollFlags) -> io::Result<()> {
        let Some(connection) = &mut self.connections[key] else {
            return Ok(());
        };
        if events.contains(EpollFlags::EPOLLOUT) {
            return connection.flush(&self.epoll);
        }
        let Some(request) = connection.receive()? else {
            return Ok(());
        };
        let out = &mut connection.output;
        match request {
            Request::Truth => reply::json(out, OK, &self.truth.take_json()),
            Request::Health => reply::json(out, OK, "{}"),
            Request::Models => reply::json(out, OK, &reply::models()),
            Request::Unknown => reply::json(out, "404 Not Found", r#"{"detail":"Not Found"}"#),
            Request::Completion(asked) if asked.is_streamed => {
                connection.stream = Some(Stream::start(out, self.next_id, asked));
                self.next_id += 1;
                self.truth.stream_opened();
            }
            Request::Completion(asked) => reply::json(out, OK, &reply::unstreamed(&asked)),
        }
        connection.flush(&self.epoll)
    }

    /// Returns whether any stream had a token due.
    fn step(&mut self) -> bool {
        let is_unpaced = self.pace.step.is_none();
        let most_tokens = if is_unpaced {
            UNPACED_TOKENS_A_WRITE
        } else {
            1
        };
        let now = Instant::now();
        let mut has_sent = false;
        for key in 0..self.connections.len() {
            let Some(connection) = &mut self.connections[key] else {
                continue;
            };
            let Some(stream) = &mut connection.stream else {
                continue;
            };
            // Only an unpaced stream waits for its reader. An engine does not.
            if (is_unpaced && connection.is_full) || now < connection.asked_at + self.pace.ttft {
                continue;
            }
            let starts_reply = !stream.has_begun();
            let tokens = stream.advance(&mut connection.output, most_tokens);
            self.truth.sent(tokens, starts_reply);
            has_sent = true;
            if stream.has_ended() {
                connection.stream = None;
                self.truth.stream_closed();
            }
            if connection.flush(&self.epoll).is_err() {
                self.close(key);
            }
        }
        has_sent
    }

    fn close(&mut self, key: usize) {
        let closed = self.connections[key].take();
        if closed.is_some_and(|connection| connection.stream.is_some()) {
            self.truth.stream_closed();
        }
    }
}

/// The kernel spreads connections over all the processes that listen like this on one port.
fn shared_listener(port: u16) -> io::Result<TcpListener> {
    let listener = socket::socket(
        AddressFamily::Inet,
        SockType::Stream,
        SockFlag::SOCK_NONBLOCK,
        None,
    )?;
    socket::setsockopt(&listener, sockopt::ReuseAddr, &true)?;
    socket::setsockopt(&listener, sockopt::ReusePort, &true)?;
    // Accepted sockets inherit it.
    socket::setsockopt(&listener, sockopt::TcpNoDelay, &true)?;
    let address = SockaddrIn::from(SocketAddrV4::new(Ipv4Addr::LOCALHOST, port));
    socket::bind(listener.as_raw_fd(), &address)?;
    socket::listen(&listener, Backlog::MAXALLOWABLE)?;
    Ok(listener.into())
}
