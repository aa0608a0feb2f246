//! A TCP connection, with or without TLS, whose bytes come with their time of arrival.
//!
//! TLS is driven here, above the stamped read, so that plaintext keeps the stamp of the read that
//! completed it.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, BufRead, ErrorKind, Write};
use std::task::{Context, Poll, Waker, ready};

use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::clock::{self, Arrival, StampConverter};
use crate::prefetch::prefetch_all;
use crate::transport::socket::{StampedRead, enable_stamps, read_stamped};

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

pub struct Link {
    tcp: TcpStream,
    tls: Option<Box<rustls::Connection>>,
    outgoing: Vec<u8>,
    written: usize,
}

impl Link {
    pub fn new(tcp: TcpStream) -> io::Result<Self> {
        tcp.set_nodelay(true)?;
        enable_stamps(&tcp);
        Ok(Self {
            tcp,
            tls: None,
            outgoing: Vec::new(),
            written: 0,
        })
    }

    /// Runs the TLS handshake. Returns any plaintext that came with its last flight.
    pub async fn secure(&mut self, mut tls: rustls::Connection) -> io::Result<Vec<u8>> {
        tls.set_buffer_limit(None);
        self.tls = Some(Box::new(tls));
        let mut early = Vec::new();
        loop {
            self.queue(&[])?;
            self.flush().await?;
            if self.tls.as_ref().is_some_and(|tls| !tls.is_handshaking()) {
                return Ok(early);
            }
            let arrival = self
                .receive(|bytes, _| early.extend_from_slice(bytes))
                .await?;
            if arrival.is_none() {
                let message = "closed during the TLS handshake";
                return Err(io::Error::new(ErrorKind::UnexpectedEof, message));
            }
        }
    }

    /// Encrypts now and sends at the next flush, so that a send time taken in between is exact.
    pub fn queue(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else {
            self.outgoing.extend_from_slice(bytes);
            return Ok(());
        };
        tls.writer().write_all(bytes)?;
        while tls.wants_write() {
            tls.write_tls(&mut self.outgoing)?;
        }
        Ok(())
    }

    pub fn unsent(&self) -> usize {
        self.outgoing.len() - self.written
    }

    /// Writes what the socket takes without waiting.
    pub fn try_flush(&mut self) -> io::Result<()> {
        while self.unsent() > 0 {
            match self.tcp.try_write(&self.outgoing[self.written..]) {
                Ok(bytes) => self.written += bytes,
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            }
        }
        self.outgoing.clear();
        self.written = 0;
        Ok(())
    }

    pub fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while self.unsent() > 0 {
            ready!(self.tcp.poll_write_ready(cx))?;
            self.try_flush()?;
        }
        Poll::Ready(Ok(()))
    }

    /// Sends all that is queued, and frees the room that it took.
    pub async fn flush(&mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_flush(cx)).await?;
        self.outgoing = Vec::new();
        Ok(())
    }

    /// Makes one read and gives its plaintext to `sink`. `None` means that the peer has closed.
    pub fn poll_receive(
        &mut self,
        cx: &mut Context,
        sink: &mut impl FnMut(&[u8], Arrival),
    ) -> Poll<io::Result<Option<Arrival>>> {
        loop {
            ready!(self.tcp.poll_read_ready(cx))?;
            match READER.with_borrow_mut(|reader| self.read_once(reader, sink)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return Poll::Ready(result),
            }
        }
    }

    /// An idle connection, unless the peer is known to have closed it or to have said goodbye.
    pub fn if_open(mut self) -> Option<Self> {
        let mut cx = Context::from_waker(Waker::noop());
        let mut has_spoken = false;
        // TLS may have sent tickets, which are no plaintext.
        while let Poll::Ready(read) = self.poll_receive(&mut cx, &mut |_, _| has_spoken = true) {
            if has_spoken || !matches!(read, Ok(Some(_))) {
                return None;
            }
        }
        Some(self)
    }

    pub async fn receive(
        &mut self,
        mut sink: impl FnMut(&[u8], Arrival),
    ) -> io::Result<Option<Arrival>> {
        poll_fn(|cx| self.poll_receive(cx, &mut sink)).await
    }

    fn read_once(
        &mut self,
        reader: &mut Reader,
        sink: &mut impl FnMut(&[u8], Arrival),
    ) -> io::Result<Option<Arrival>> {
        if let Some(tls) = self.tls.as_deref() {
            prefetch_all(tls);
        }
        let read = self.read_socket(&mut reader.buffer)?;
        if read.length == 0 {
            return Ok(None);
        }
        let read_ns = clock::now_ns();
        let stamp_ns = read
            .wall_ns
            .and_then(|wall_ns| reader.stamps.convert(wall_ns, read_ns));
        let arrival = Arrival {
            ns: stamp_ns.unwrap_or(read_ns),
            read_ns,
            by_kernel: stamp_ns.is_some(),
        };
        let bytes = &reader.buffer[..read.length];
        match &mut self.tls {
            None => sink(bytes, arrival),
            Some(tls) => decrypt(tls, bytes, |plain| sink(plain, arrival))?,
        }
        Ok(Some(arrival))
    }

    fn read_socket(&self, buffer: &mut [u8]) -> io::Result<StampedRead> {
        let mut short_read = None;
        let attempt = self.tcp.try_io(Interest::READABLE, || {
            let read = read_stamped(&self.tcp, buffer)?;
            // A short read has emptied the socket. Telling tokio so saves the read that proves it.
            if cfg!(target_os = "linux") && read.length > 0 && read.length < buffer.len() {
                short_read = Some(read);
                return Err(ErrorKind::WouldBlock.into());
            }
            Ok(read)
        });
        short_read.map_or(attempt, Ok)
    }
}

fn decrypt(
    tls: &mut rustls::Connection,
    mut bytes: &[u8],
    mut sink: impl FnMut(&[u8]),
) -> io::Result<()> {
    while !bytes.is_empty() && tls.read_tls(&mut bytes)? > 0 {
        tls.process_new_packets()
            .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        let mut reader = tls.reader();
        while let Ok(plain @ [_, ..]) = reader.fill_buf() {
            sink(plain);
            let length = plain.len();
            reader.consume(length);
        }
    }
    Ok(())
}
