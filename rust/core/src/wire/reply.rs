//! One reply: it is fed a response's bytes, and ends as a success or a failure.

use crate::clock::Arrival;
use crate::failure::{Failure, Kind};
use crate::wire::api::{Adapter, Api};
use crate::wire::delta::Event;
use crate::wire::embeddings::VectorReader;
use crate::wire::error_body::{error_in_reply, message_in};
use crate::wire::http::Response;
use crate::wire::observed::Observed;
use crate::wire::openai;
use crate::wire::pattern::Pattern;
use crate::wire::sse::{EventReader, opening_of};
pub use crate::wire::tally::Expected;
use crate::wire::tally::Tally;

/// How much of a refusal, or of a body that is no event stream, is read for its message.
const MAX_OPENING_BYTES: usize = 16 << 10;
/// In a shorter read, too few events follow one to repay the making of its pattern.
const PATTERNS_FROM_BYTES: usize = 2048;
/// A read starts with a part of an event, or with a reply's odd first chunks. After that, chunks
/// that fit no pattern differ in more than text and counts, as llama.cpp's timings do.
const PATTERNS_IN_VAIN: u8 = 4;

#[derive(Default)]
pub struct Reply {
    response: Response,
    body: Body,
}

#[derive(Default)]
struct Body {
    events: EventReader,
    adapter: Adapter,
    tally: Tally,
    /// In place of those three, for embeddings.
    vectors: Option<Box<VectorReader>>,
    /// The bytes before the first event.
    opening: Vec<u8>,
    saw_event: bool,
    saw_done: bool,
}

/// What lasts for one read of the socket.
struct Read {
    arrival: Arrival,
    /// How many more may be made before one has fitted a chunk.
    patterns_left: u8,
    /// Of its latest chunk.
    pattern: Option<Pattern>,
    /// What came before that chunk in its event.
    event_opening: Vec<u8>,
}

impl Body {
    #[inline]
    fn feed(&mut self, status: u16, bytes: &[u8], read: &mut Read) -> Result<(), Failure> {
        if let Some(pattern) = &mut read.pattern
            && !self.saw_done
            && let Some(data) = self.events.data_if_one_event(&read.event_opening, bytes)
            && let Some(delta) = pattern.read(data)
        {
            read.patterns_left = PATTERNS_IN_VAIN;
            return self.tally.add(&delta, read.arrival);
        }
        self.feed_any(status, bytes, read)
    }

    #[inline(never)]
    fn feed_any(&mut self, status: u16, bytes: &[u8], read: &mut Read) -> Result<(), Failure> {
        if !self.saw_event {
            let room = MAX_OPENING_BYTES - self.opening.len();
            self.opening
                .extend_from_slice(&bytes[..bytes.len().min(room)]);
        }
        if status != 200 {
            if self.opening.len() == MAX_OPENING_BYTES {
                // This only ends the reading. Closing the reply writes the message.
                return Err(Kind::Status.because(""));
            }
            return Ok(());
        }
        if let Some(vectors) = &mut self.vectors {
            return vectors.feed(bytes, read.arrival.ns);
        }
        read.pattern = None;
        let wants_pattern = read.patterns_left > 0;
        read.patterns_left = read.patterns_left.saturating_sub(1);
        let opening = wants_pattern.then(|| opening_of(bytes)).flatten();
        let whole_data = opening.and_then(|opening| {
            opening.clone_into(&mut read.event_opening);
            self.events.data_if_one_event(opening, bytes)
        });
        let is_alone = |data: &[u8]| whole_data.is_some_and(|whole| whole.len() == data.len());
        self.events.feed(bytes, |name, data| {
            if self.saw_done {
                return Ok(());
            }
            let pattern = is_alone(data).then_some(&mut read.pattern);
            let event = self.adapter.read_event(name, data, pattern, |delta| {
                self.tally.add(delta, read.arrival)
            })?;
            self.saw_event |= event != Event::Ignored;
            self.saw_done = event == Event::Done;
            Ok(())
        })
    }
}

impl Reply {
    pub fn new(expected: Expected) -> Self {
        let vectors = match expected.api {
            Api::Embeddings { inputs } => Some(Box::new(VectorReader::new(inputs))),
            _ => None,
        };
        let body = Body {
            adapter: Adapter::new(expected.api, expected.max_tokens),
            tally: Tally::new(expected),
            vectors,
            ..Body::default()
        };
        Self {
            response: Response::default(),
            body,
        }
    }

    pub fn seen(&self) -> &Observed {
        &self.body.tally.seen
    }

    pub fn likely_tokens(&self) -> i64 {
        self.body.tally.likely_tokens()
    }

    /// What a later turn gives as this reply, JSON-escaped.
    pub fn text_for_history(&self) -> Vec<u8> {
        self.body.tally.text.for_history()
    }

    /// The time of its finish or its last token.
    pub fn end_ns(&self) -> Option<i64> {
        self.body.tally.end_ns()
    }

    /// The server has said all that it has to, though the HTTP body may not have ended yet.
    pub fn saw_done(&self) -> bool {
        self.body.saw_done
    }

    pub fn is_over(&self) -> bool {
        self.response.is_done() || self.seen().failure.is_some()
    }

    pub fn leaves_connection_reusable(&self) -> bool {
        self.response.is_done() && self.response.head.keep_alive
    }

    pub fn retry_after_s(&self) -> Option<f64> {
        self.response.head.retry_after_s
    }

    pub fn prefetch(&self) {
        self.body.tally.prefetch();
    }

    pub fn feed(&mut self, bytes: &[u8], arrival: Arrival) {
        if self.seen().failure.is_some() {
            return;
        }
        let body = &mut self.body;
        let is_long = bytes.len() >= PATTERNS_FROM_BYTES;
        let mut read = Read {
            arrival,
            patterns_left: if is_long { PATTERNS_IN_VAIN } else { 0 },
            pattern: None,
            event_opening: Vec::new(),
        };
        let fed = self.response.feed(bytes, |head, piece| {
            body.feed(head.status, piece, &mut read)
        });
        body.tally.seen.failure = fed.err();
    }

    /// Ends the reply by itself (`None`), or because the connection broke or stalled.
    pub fn close(&mut self, cause: Option<Failure>) {
        let earlier = self.body.tally.seen.failure.take();
        let failure = self
            .refusal()
            .or(earlier)
            .or_else(|| match self.body.vectors.take() {
                Some(vectors) if self.response.head.status != 0 => {
                    self.close_vectors(&vectors, cause).err()
                }
                _ => self.bad_ending(cause),
            });
        self.body.tally.seen.failure = failure;
    }

    fn close_vectors(
        &mut self,
        vectors: &VectorReader,
        cause: Option<Failure>,
    ) -> Result<(), Failure> {
        cause.map_or(Ok(()), Err)?;
        let embedded = vectors.finish()?;
        let seen = &mut self.body.tally.seen;
        seen.finish_ns = Some(vectors.last_ns);
        seen.response_id = embedded.id;
        seen.prompt_tokens = embedded.prompt_tokens;
        seen.dimensions = Some(embedded.dimensions);
        Ok(())
    }

    fn refusal(&self) -> Option<Failure> {
        let head = &self.response.head;
        if head.status <= 200 {
            return None;
        }
        let quote = match &head.location {
            Some(location) => format!("a redirect to {location}, which is not followed"),
            None => message_in(&self.body.opening),
        };
        Some(Kind::Status.quoting(&format!("HTTP {}: ", head.status), &quote))
    }

    fn bad_ending(&self, cause: Option<Failure>) -> Option<Failure> {
        if let Some(reason) = &self.seen().finish_reason {
            return openai::is_failed_finish(reason).then(|| {
                let message = format!("the server ended the request with finish_reason {reason}");
                Kind::Stream.because(message)
            });
        }
        let has_proper_end = cause.is_none() && self.response.may_close();
        let said_anything = self.seen().output_tokens > 0 || self.seen().prompt_tokens.is_some();
        if (self.saw_done() && said_anything) || self.body.tally.ends_with_total(has_proper_end) {
            return None;
        }
        if cause.is_some() && !self.saw_done() {
            return cause;
        }
        if self.response.head.status == 0 {
            let message = "the server closed the connection without answering";
            return Some(Kind::CutShort.because(message));
        }
        if !self.body.saw_event {
            return Some(not_an_event_stream(&self.body.opening));
        }
        let tokens = self.seen().output_tokens;
        Some(Kind::CutShort.because(format!(
            "the stream was cut short: it ended after {tokens} tokens with no finish_reason or usage"
        )))
    }

    /// `tokens_per_chunk` is the estimate for a reply that the server never counted.
    pub fn into_observed(self, tokens_per_chunk: f64) -> Observed {
        let status = Some(self.response.head.status).filter(|&status| status != 0);
        Observed {
            status,
            ..self.body.tally.finish(tokens_per_chunk)
        }
    }
}

fn not_an_event_stream(body: &[u8]) -> Failure {
    let message = match body.trim_ascii().first() {
        None => "the server answered 200 with an empty body",
        Some(b'{') if openai::is_error(body) => return error_in_reply(body),
        Some(b'{' | b'[') => {
            "the server answered with one JSON body, not an event stream: it ignored stream: true"
        }
        Some(b'<') => "the server answered with an HTML page, not an event stream",
        Some(_) => "the server's answer holds no event, so it is not an event stream",
    };
    Kind::Protocol.because(message)
}
