//! A load's streams: slots that each send one request after another.

use std::collections::VecDeque;
use std::sync::Arc;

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
    /// The server of its conversation, and of its connection.
    pub target: usize,
    /// Its own connection, which keeps it with one replica behind a balancer of connections.
    pub link: Option<Box<Link>>,
}

#[derive(Default)]
pub struct Streams {
    cap: Option<usize>,
    opened: usize,
    in_use: usize,
    next: Option<Stream>,
    free: VecDeque<Stream>,
}

impl Streams {
    pub fn new(cap: Option<usize>) -> Self {
        Self {
            cap,
            ..Self::default()
        }
    }

    /// The stream that `take` will give. With a cap, all streams open before any is reused. With
    /// none, a stream opens only when none is free.
    pub fn peek(&mut self, start_ns: i64) -> Option<&Stream> {
        if self.next.is_none() {
            self.next = match self.cap {
                Some(cap) if self.opened < cap => Some(self.open(start_ns)),
                Some(_) => self.free.pop_front(),
                None => self.free.pop_front().or_else(|| Some(self.open(start_ns))),
            };
        }
        self.next.as_ref()
    }

    fn open(&mut self, start_ns: i64) -> Stream {
        let index = self.opened;
        self.opened += 1;
        Stream {
            index,
            free_since_ns: start_ns,
            ..Stream::default()
        }
    }

    pub fn take(&mut self) -> Option<Stream> {
        self.next.take().inspect(|_| self.in_use += 1)
    }

    pub fn give_back(&mut self, mut stream: Stream, now_ns: i64) {
        stream.free_since_ns = now_ns;
        self.in_use -= 1;
        self.free.push_back(stream);
    }

    pub fn in_use(&self) -> usize {
        self.in_use
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START_NS: i64 = 1000;

    /// Takes a stream that must be there, with this index and this time.
    fn expect(streams: &mut Streams, index: usize, free_since_ns: i64) -> Stream {
        streams.peek(START_NS).expect("a stream is free");
        let stream = streams.take().unwrap();
        assert_eq!(stream.index, index);
        assert_eq!(stream.free_since_ns, free_since_ns);
        stream
    }

    #[test]
    fn capped_streams_all_open_and_are_then_reused_in_order_of_release() {
        let mut streams = Streams::new(Some(2));
        let first = expect(&mut streams, 0, START_NS);
        streams.give_back(first, 1100);
        let second = expect(&mut streams, 1, START_NS);
        streams.give_back(second, 1200);
        assert_eq!(streams.in_use(), 0);
        expect(&mut streams, 0, 1100);
        expect(&mut streams, 1, 1200);
        assert!(streams.peek(START_NS).is_none());
        assert!(streams.in_use() > 0);
    }

    #[test]
    fn with_no_cap_a_stream_opens_only_when_none_is_free() {
        let mut streams = Streams::new(None);
        let first = expect(&mut streams, 0, START_NS);
        expect(&mut streams, 1, START_NS);
        streams.give_back(first, 1100);
        expect(&mut streams, 0, 1100);
        expect(&mut streams, 2, START_NS);
    }
}
