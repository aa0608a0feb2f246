//! A load's streams: slots that each send one request after another.

use std::sync::Arc;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::load::Job;
use crate::schedule::rules::BackOff;
use crate::transport::link::Link;

#[derive(Default)]
pub struct Stream {
    pub index: usize,
    pub free_since_ns: i64,
    pub back_off: BackOff,
    /// Whether it has had a token.
    pub heard: bool,
    /// The job that it sends again and again, in a load that repeats.
    pub own_job: Option<Arc<Job>>,
    /// Its own connection, which keeps it with one replica behind a balancer of connections.
    pub link: Option<Box<Link>>,
}

pub struct Streams {
    cap: Option<usize>,
    opened: usize,
    start_ns: i64,
    free: UnboundedReceiver<Stream>,
    release: Release,
}

/// Whoever uses a stream holds one of these, to give it back.
#[derive(Clone)]
pub struct Release(UnboundedSender<Stream>);

impl Release {
    pub fn give_back(self, mut stream: Stream, now_ns: i64) {
        stream.free_since_ns = now_ns;
        // The receiver is gone only when the whole load has been cancelled.
        let _ = self.0.send(stream);
    }
}

impl Streams {
    pub fn new(cap: Option<usize>, start_ns: i64) -> Self {
        let (release, free) = unbounded_channel();
        Self {
            cap,
            opened: 0,
            start_ns,
            free,
            release: Release(release),
        }
    }

    /// With a cap, all streams open before any is reused. With none, a stream opens only when none
    /// is free. `None` means that there will never be one.
    pub async fn take(&mut self) -> Option<(Stream, Release)> {
        let stream = match self.cap {
            Some(0) => return None,
            Some(cap) if self.opened < cap => self.open(),
            Some(_) => self.free.recv().await?,
            None => self.free.try_recv().unwrap_or_else(|_| self.open()),
        };
        Some((stream, self.release.clone()))
    }

    fn open(&mut self) -> Stream {
        let index = self.opened;
        self.opened += 1;
        Stream {
            index,
            free_since_ns: self.start_ns,
            ..Stream::default()
        }
    }

    /// The channel closes when the last stream's user has let go of its [`Release`].
    pub async fn all_released(mut self) {
        drop(self.release);
        while self.free.recv().await.is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    const START_NS: i64 = 1000;

    fn poll_once<F: Future>(future: F) -> Poll<F::Output> {
        pin!(future).poll(&mut Context::from_waker(Waker::noop()))
    }

    /// Takes a stream that must be there, with this index and this time.
    fn expect(streams: &mut Streams, index: usize, free_since_ns: i64) -> (Stream, Release) {
        let Poll::Ready(Some((stream, release))) = poll_once(streams.take()) else {
            panic!("no stream is free");
        };
        assert_eq!(stream.index, index);
        assert_eq!(stream.free_since_ns, free_since_ns);
        (stream, release)
    }

    #[test]
    fn capped_streams_all_open_and_are_then_reused_in_order_of_release() {
        let mut streams = Streams::new(Some(2), START_NS);
        let (first, release) = expect(&mut streams, 0, START_NS);
        release.give_back(first, 1100);
        let (second, release) = expect(&mut streams, 1, START_NS);
        release.give_back(second, 1200);
        expect(&mut streams, 0, 1100);
        expect(&mut streams, 1, 1200);
        assert!(poll_once(streams.take()).is_pending());
    }

    #[test]
    fn with_no_cap_a_stream_opens_only_when_none_is_free() {
        let mut streams = Streams::new(None, START_NS);
        let (first, release) = expect(&mut streams, 0, START_NS);
        expect(&mut streams, 1, START_NS);
        release.give_back(first, 1100);
        expect(&mut streams, 0, 1100);
        expect(&mut streams, 2, START_NS);
    }

    #[test]
    fn a_cap_of_zero_ends_at_once() {
        let mut streams = Streams::new(Some(0), START_NS);
        assert!(matches!(poll_once(streams.take()), Poll::Ready(None)));
        assert!(poll_once(streams.all_released()).is_ready());
    }

    #[test]
    fn the_end_waits_for_every_stream_in_use() {
        let mut streams = Streams::new(Some(usize::MAX), START_NS);
        let (stream, release) = expect(&mut streams, 0, START_NS);
        let mut end = pin!(streams.all_released());
        assert!(poll_once(end.as_mut()).is_pending());
        release.give_back(stream, 1100);
        assert!(poll_once(end).is_ready());
    }
}
