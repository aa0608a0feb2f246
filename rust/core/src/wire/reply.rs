//! Turns a response's bytes into tokens, their times and an outcome. It does no I/O.

use std::cell::RefCell;

use crate::clock::Arrival;
use crate::failure::{Failure, Kind, message_in};
use crate::wire::chunk::{ChunkParser, Field};
use crate::wire::http::Response;
use crate::wire::sse::{EventReader, EventType};
use crate::wire::tally::Tally;
pub use crate::wire::tally::{CountedBy, Observed};

/// How much of a refusal, or of a body that is no event stream, is read for its message.
const MAX_OPENING_BYTES: usize = 16 << 10;

thread_local! {
    /// One for all of a thread's streams: they have the same shapes, and these then stay in cache.
    static PARSER: RefCell<ChunkParser> = RefCell::default();
}

#[derive(Default)]
pub struct Reply {
    response: Response,
    events: EventReader,
    tally: Tally,
    opening: Vec<u8>,
    saw_event: bool,
    saw_done: bool,
}

impl Reply {
    pub fn new(keep_text: bool, max_tokens: i64) -> Self {
        let mut reply = Self {
            tally: Tally::new(max_tokens),
            ..Self::default()
        };
        reply.tally.seen.text = keep_text.then(Vec::new);
        reply
    }

    pub fn seen(&self) -> &Observed {
        &self.tally.seen
    }

    /// The server has said all that it has to, though the HTTP body may not have ended yet.
    pub fn saw_done(&self) -> bool {
        self.saw_done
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
        self.tally.prefetch();
    }

    pub fn feed(&mut self, bytes: &[u8], arrival: Arrival) {
        if self.seen().failure.is_some() {
            return;
        }
        let Self {
            response,
            events,
            tally,
            opening,
            saw_event,
            saw_done,
        } = self;
        let fed = response.feed(bytes, |head, body| {
            if !*saw_event {
                opening
                    .extend_from_slice(&body[..body.len().min(MAX_OPENING_BYTES - opening.len())]);
            }
            if head.status != 200 {
                let enough = opening.len() == MAX_OPENING_BYTES;
                return if enough {
                    Err(Kind::Status.because(""))
                } else {
                    Ok(())
                };
            }
            events.feed(body, |event_type, data| {
                match (event_type, data.trim_ascii()) {
                    _ if *saw_done => {}
                    (EventType::Other, _) | (_, b"") => return Ok(()),
                    (EventType::Error, data) => return Err(Kind::Stream.because(message_in(data))),
                    (_, b"[DONE]") => *saw_done = true,
                    (_, data) => {
                        PARSER.with_borrow_mut(|parser| read_chunk(parser, tally, data, arrival))?
                    }
                }
                *saw_event = true;
                Ok(())
            })
        });
        tally.seen.failure = fed.err();
    }

    /// Ends the reply by itself (`None`), or because the connection broke or stalled.
    pub fn close(&mut self, cause: Option<Failure>) {
        let head = &self.response.head;
        let seen = &mut self.tally.seen;
        let failure = match (head.status, &seen.finish_reason) {
            (status @ 201.., _) => Some(Kind::Status.because(match &head.location {
                Some(location) => {
                    format!("HTTP {status}: a redirect to {location}, which is not followed")
                }
                None => format!("HTTP {status}: {}", message_in(&self.opening)),
            })),
            _ if seen.failure.is_some() => return,
            (_, Some(reason)) if matches!(reason.as_str(), "error" | "abort") => {
                Some(Kind::Stream.because(format!(
                    "the server ended the request with finish_reason {reason}"
                )))
            }
            (_, Some(_)) => None,
            _ if cause.is_some() && !self.saw_done => cause,
            (0, _) => {
                Some(Kind::CutShort.because("the server closed the connection without answering"))
            }
            _ if !self.saw_event => Some(not_a_stream(&self.opening)),
            _ => Some(Kind::CutShort.because(format!(
                "the stream was cut short: it ended after {} tokens with no finish_reason",
                seen.output_tokens
            ))),
        };
        seen.failure = failure;
    }

    /// `tokens_per_chunk` is the estimate for a stream that the server never counted.
    pub fn into_observed(self, tokens_per_chunk: f64) -> Observed {
        let status = Some(self.response.head.status).filter(|&status| status != 0);
        Observed {
            status,
            ..self.tally.finish(tokens_per_chunk)
        }
    }
}

fn read_chunk(
    parser: &mut ChunkParser,
    tally: &mut Tally,
    data: &[u8],
    arrival: Arrival,
) -> Result<(), Failure> {
    if let Ok(chunk) = parser.parse(data) {
        return tally.add(&chunk, arrival);
    }
    // A token can end inside a character, and some servers send those bytes as they are.
    let mended = String::from_utf8_lossy(data);
    match parser.parse(mended.as_bytes()) {
        Ok(chunk) => tally.add(&chunk, arrival),
        Err(error) => {
            Err(Kind::Protocol.because(format!("an event is not a JSON chunk ({error}): {mended}")))
        }
    }
}

fn not_a_stream(body: &[u8]) -> Failure {
    let is_error = || {
        ChunkParser::default()
            .parse(body)
            .is_ok_and(|chunk| !chunk.raw(Field::Error).is_empty())
    };
    Kind::Protocol.because(match body.trim_ascii().first() {
        None => "the server answered 200 with an empty body",
        Some(b'{') if is_error() => return Kind::Stream.because(message_in(body)),
        Some(b'{' | b'[') => {
            "the server answered with one JSON body, not an event stream: it ignored stream: true"
        }
        Some(b'<') => "the server answered with an HTML page, not an event stream",
        Some(_) => "the server's answer holds no event, so it is not an event stream",
    })
}
