//! A TCP connection, with or without TLS, whose bytes come with their time of arrival.
//!
//! TLS is driven here, above the stamped read, so that plaintext keeps the stamp of the read that
//! completed it.

use std::future::poll_fn;
use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::task::{Context, Poll, Waker, ready};

use tokio::net::TcpStream;

use crate::clock::Arrival;
use crate::prefetch::prefetch_all;
use crate::transport::channel::Channel;
use crate::transport::ring::Ring;
use crate::transport::socket::enable_stamps;

pub struct Link {
    channel: Channel,
    tls: Option<Box<rustls::Connection>>,
    /// The worker whose thread reads it, once one has taken it on.
    worker: Option<usize>,
    outgoing: Vec<u8>,
    written: usize,
}

impl Link {
    pub fn new(tcp: TcpStream) -> io::Result<Self> {
        tcp.set_nodelay(true)?;
        enable_stamps(&tcp);
        Ok(Self {
            channel: Channel::Polled(tcp),
            tls: None,
            worker: None,
            outgoing: Vec::new(),
            written: 0,
        })
    }

    pub(crate) fn is_read_by(&self, worker: usize) -> bool {
        self.worker == Some(worker)
    }

    /// Returns whether no thread reads it any more. If one does, ask again after the next read.
    pub(crate) fn try_leave_worker(&mut self) -> io::Result<bool> {
        self.channel.try_loosen()
    }

    /// It must have left its last worker, and this must be the new one's thread.
    pub(crate) fn join_worker(&mut self, worker: usize, ring: Option<&Ring>) -> io::Result<()> {
        self.worker = Some(worker);
        self.channel.fasten(ring)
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

    /// Sends the slices, with no copy unless they need encrypting. `on_start` is called just before
    /// the first write, so that a send time taken then is exact.
    pub async fn send(
        &mut self,
        mut slices: &mut [IoSlice<'_>],
        on_start: impl FnOnce(),
    ) -> io::Result<()> {
        if let Some(tls) = &mut self.tls {
            encrypt(tls, slices, &mut self.outgoing)?;
            on_start();
            return self.flush().await;
        }
        on_start();
        while !slices.is_empty() {
            let bytes = poll_fn(|cx| self.channel.poll_write(cx, slices)).await?;
            IoSlice::advance_slices(&mut slices, bytes);
        }
        Ok(())
    }

    /// Encrypts now, and sends at the next flush.
    pub fn queue(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.tls {
            Some(tls) => encrypt(tls, &[IoSlice::new(bytes)], &mut self.outgoing),
            None => self.outgoing.write_all(bytes),
        }
    }

    pub fn unsent(&self) -> usize {
        self.outgoing.len() - self.written
    }

    /// Writes what the socket takes without waiting.
    pub fn try_flush(&mut self) -> io::Result<()> {
        while self.unsent() > 0 {
            match self.channel.try_write(&self.unsent_slice()) {
                Ok(bytes) => self.note_written(bytes),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn poll_flush(&mut self, cx: &mut Context) -> Poll<io::Result<()>> {
        while self.unsent() > 0 {
            let bytes = ready!(self.channel.poll_write(cx, &self.unsent_slice()))?;
            self.note_written(bytes);
        }
        Poll::Ready(Ok(()))
    }

    fn unsent_slice(&self) -> [IoSlice<'_>; 1] {
        [IoSlice::new(&self.outgoing[self.written..])]
    }

    fn note_written(&mut self, bytes: usize) {
        self.written += bytes;
        if self.unsent() == 0 {
            self.outgoing.clear();
            self.written = 0;
        }
    }

    /// Sends all that is queued, and frees the room that it took.
    pub async fn flush(&mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_flush(cx)).await?;
        self.outgoing = Vec::new();
        Ok(())
    }

    /// Reads once and gives the plaintext to `sink`. `None` means that the peer has closed.
    pub fn poll_receive(
        &mut self,
        cx: &mut Context,
        sink: &mut impl FnMut(&[u8], Arrival),
    ) -> Poll<io::Result<Option<Arrival>>> {
        if let Some(tls) = self.tls.as_deref() {
            prefetch_all(tls);
        }
        let mut open = |bytes: &[u8], arrival| {
            match &mut self.tls {
                None => sink(bytes, arrival),
                Some(tls) => decrypt(tls, bytes, |plain| sink(plain, arrival))?,
            }
            Ok(())
        };
        self.channel.poll_receive(cx, &mut open)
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
}

fn encrypt(
    tls: &mut rustls::Connection,
    slices: &[IoSlice],
    outgoing: &mut Vec<u8>,
) -> io::Result<()> {
    let accepted = tls.writer().write_vectored(slices)?;
    // Its buffer has no limit, so only a session that has ended takes less than all.
    if accepted < slices.iter().map(|slice| slice.len()).sum() {
        return Err(ErrorKind::WriteZero.into());
    }
    while tls.wants_write() {
        tls.write_tls(outgoing)?;
    }
    Ok(())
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
