//! A socket that tokio watches, with epoll on Linux: one system call for each read.

use std::cell::RefCell;
use std::io::{self, ErrorKind, IoSlice};
use std::task::{Context, Poll, ready};

use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::clock::{self, Arrival, StampConverter};
use crate::transport::socket::{StampedRead, read_stamped, write_slices};

const READ_BYTES: usize = 128 * 1024;

thread_local! {
    /// Shared by a thread's connections, so it stays in cache and 10,000 of them cost no more.
    static READER: RefCell<Reader> = RefCell::new(Reader {
        buffer: vec![0; READ_BYTES],
        stamps: StampConverter::default(),
    });
}

struct Reader {
    buffer: Vec<u8>,
    stamps: StampConverter,
}

pub fn try_write(tcp: &TcpStream, slices: &[IoSlice]) -> io::Result<usize> {
    tcp.try_io(Interest::WRITABLE, || write_slices(tcp, slices))
}

pub fn poll_write(
    tcp: &TcpStream,
    cx: &mut Context,
    slices: &[IoSlice],
) -> Poll<io::Result<usize>> {
    loop {
        ready!(tcp.poll_write_ready(cx))?;
        match try_write(tcp, slices) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            written => return Poll::Ready(written),
        }
    }
}

/// Makes one read and gives it to `sink`. `None` means that the peer has closed.
pub fn poll_receive(
    tcp: &TcpStream,
    cx: &mut Context,
    sink: &mut impl FnMut(&[u8], Arrival) -> io::Result<()>,
) -> Poll<io::Result<Option<Arrival>>> {
    loop {
        ready!(tcp.poll_read_ready(cx))?;
        match READER.with_borrow_mut(|reader| read_once(tcp, reader, sink)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            result => return Poll::Ready(result),
        }
    }
}

fn read_once(
    tcp: &TcpStream,
    reader: &mut Reader,
    sink: &mut impl FnMut(&[u8], Arrival) -> io::Result<()>,
) -> io::Result<Option<Arrival>> {
    let read = read_socket(tcp, &mut reader.buffer)?;
    if read.length == 0 {
        return Ok(None);
    }
    let read_ns = clock::now_ns();
    reader.stamps.follow_wall_clock(read_ns);
    let arrival = reader.stamps.arrival(read.wall_ns, read_ns);
    sink(&reader.buffer[..read.length], arrival)?;
    Ok(Some(arrival))
}

fn read_socket(tcp: &TcpStream, buffer: &mut [u8]) -> io::Result<StampedRead> {
    let mut short_read = None;
    let attempt = tcp.try_io(Interest::READABLE, || {
        let read = read_stamped(tcp, buffer)?;
        // A short read has emptied the socket. Telling tokio so saves the read that proves it.
        if cfg!(target_os = "linux") && read.length > 0 && read.length < buffer.len() {
            short_read = Some(read);
            return Err(ErrorKind::WouldBlock.into());
        }
        Ok(read)
    });
    short_read.map_or(attempt, Ok)
}
