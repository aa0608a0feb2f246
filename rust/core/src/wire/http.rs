//! An HTTP/1.1 response, decoded in place as its bytes arrive.
//!
//! httparse reads the head. The body is unframed here because each piece must stay with the stamp
//! of the read that brought it, and a client library such as hyper reads ahead of its consumer.

use crate::failure::{Failure, Kind};

const MAX_HEAD_BYTES: usize = 256 * 1024;
const MAX_HEADERS: usize = 128;
/// Below this, one more hex digit cannot overflow a chunk's size.
const CHUNK_SIZE_LIMIT: u64 = 1 << 56;

#[derive(Default)]
pub struct Head {
    /// 0 until the head is complete.
    pub status: u16,
    pub keep_alive: bool,
    pub location: Option<String>,
    pub retry_after_s: Option<f64>,
}

/// What the next byte belongs to. The numbers are sizes: read so far, or left to come.
#[derive(Default, Clone, Copy, PartialEq)]
enum State {
    #[default]
    Head,
    Sized(u64),
    UntilClose,
    ChunkSize(u64),
    ChunkSizeEnd(u64),
    ChunkData(u64),
    ChunkDataEnd,
    Trailer {
        line_is_empty: bool,
    },
    Done,
}

impl State {
    fn after_data(self, left: u64) -> Self {
        match (self, left) {
            (Self::Sized(_), 0) => Self::Done,
            (Self::Sized(_), _) => Self::Sized(left),
            (_, 0) => Self::ChunkDataEnd,
            (_, _) => Self::ChunkData(left),
        }
    }

    /// Reads one byte of what lies between the data of HTTP chunks. It runs a dozen times for each
    /// token: a call that returned the next state would double a token's cost.
    #[inline(always)]
    fn read_framing(&mut self, byte: u8) -> Result<(), Failure> {
        match (*self, byte) {
            (Self::ChunkSize(0) | Self::ChunkSizeEnd(0), b'\n') => {
                *self = Self::Trailer {
                    line_is_empty: true,
                }
            }
            (Self::ChunkSize(size) | Self::ChunkSizeEnd(size), b'\n') => {
                *self = Self::ChunkData(size)
            }
            (Self::ChunkSize(size), b'\r' | b';' | b' ') => *self = Self::ChunkSizeEnd(size),
            (Self::ChunkSize(size), _) => match char::from(byte).to_digit(16) {
                Some(digit) if size < CHUNK_SIZE_LIMIT => {
                    *self = Self::ChunkSize(size * 16 + u64::from(digit))
                }
                _ => return Err(Kind::Protocol.because("the reply has a broken HTTP chunk size")),
            },
            (_, b'\r') => {}
            (Self::ChunkDataEnd, b'\n') => *self = Self::ChunkSize(0),
            (Self::ChunkDataEnd, _) => {
                return Err(Kind::Protocol.because("an HTTP chunk is longer than its stated size"));
            }
            (
                Self::Trailer {
                    line_is_empty: true,
                },
                b'\n',
            ) => *self = Self::Done,
            (Self::Trailer { .. }, _) => {
                *self = Self::Trailer {
                    line_is_empty: byte == b'\n',
                }
            }
            _ => {}
        }
        Ok(())
    }
}

/// What lies between two chunks of an event's size, in one step: the next one's size, and the
/// bytes before its data.
#[inline(always)]
fn usual_framing(bytes: &[u8]) -> Option<(u64, usize)> {
    let hex = |digit| char::from(digit).to_digit(16);
    let (size, used) = match *bytes {
        [b'\r', b'\n', high, low, b'\r', b'\n', ..] => (hex(high)? << 4 | hex(low)?, 6),
        [b'\r', b'\n', top, high, low, b'\r', b'\n', ..] => {
            (hex(top)? << 8 | hex(high)? << 4 | hex(low)?, 7)
        }
        _ => return None,
    };
    (size > 0).then_some((size.into(), used))
}

#[derive(Default)]
pub struct Response {
    pub head: Head,
    state: State,
    head_bytes: Vec<u8>,
}

impl Response {
    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// Whether a close of the connection now would leave the body whole.
    pub fn may_close(&self) -> bool {
        matches!(self.state, State::Done | State::UntilClose)
    }

    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        mut on_body: impl FnMut(&Head, &[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        while let Some(&byte) = bytes.first() {
            let used = match self.state {
                State::Head => self.read_head(bytes)?,
                State::ChunkDataEnd => match usual_framing(bytes) {
                    Some((size, used)) => {
                        self.state = State::ChunkData(size);
                        used
                    }
                    None => {
                        self.state.read_framing(byte)?;
                        1
                    }
                },
                State::Sized(left) | State::ChunkData(left) => {
                    let used = left.min(bytes.len() as u64);
                    on_body(&self.head, &bytes[..used as usize])?;
                    self.state = self.state.after_data(left - used);
                    used as usize
                }
                State::UntilClose => return on_body(&self.head, bytes),
                State::Done => {
                    // Bytes past the end would be taken for the next response.
                    self.head.keep_alive = false;
                    return Ok(());
                }
                _ => {
                    self.state.read_framing(byte)?;
                    1
                }
            };
            bytes = &bytes[used..];
        }
        Ok(())
    }

    /// Returns how many of `bytes` belong to the head.
    fn read_head(&mut self, bytes: &[u8]) -> Result<usize, Failure> {
        let earlier = self.head_bytes.len();
        self.head_bytes.extend_from_slice(bytes);
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Response::new(&mut headers);
        let progress = parsed.parse(&self.head_bytes).map_err(|error| {
            Kind::Protocol.because(format!("the reply is not HTTP/1.1 ({error})"))
        })?;
        let httparse::Status::Complete(length) = progress else {
            if self.head_bytes.len() > MAX_HEAD_BYTES {
                return Err(Kind::Limit.because("the reply's headers pass the limit of 256 KiB"));
            }
            return Ok(bytes.len());
        };
        // After a 1xx, the real head is still to come.
        if let Some(status @ 200..) = parsed.code {
            let headers = Headers(parsed.headers);
            let is_http_1_1 = parsed.version == Some(1);
            self.state = headers.body_state(status)?;
            self.head = Head {
                status,
                keep_alive: is_http_1_1 && !headers.says("connection", "close"),
                location: headers.get("location"),
                retry_after_s: headers.number("retry-after"),
            };
        }
        self.head_bytes = Vec::new();
        Ok(length - earlier)
    }
}

struct Headers<'a>(&'a [httparse::Header<'a>]);

impl Headers<'_> {
    fn get(&self, name: &str) -> Option<String> {
        let found = self
            .0
            .iter()
            .find(|header| header.name.eq_ignore_ascii_case(name))?;
        Some(String::from_utf8_lossy(found.value).trim().to_owned())
    }

    fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }

    fn says(&self, name: &str, word: &str) -> bool {
        self.get(name)
            .is_some_and(|value| value.to_ascii_lowercase().contains(word))
    }

    fn body_state(&self, status: u16) -> Result<State, Failure> {
        if self.get("content-encoding").is_some() && !self.says("content-encoding", "identity") {
            return Err(Kind::Protocol.because("the reply is compressed, though we asked for none"));
        }
        if self.says("transfer-encoding", "chunked") {
            return Ok(State::ChunkSize(0));
        }
        Ok(match (status, self.number("content-length")) {
            (204 | 304, _) | (_, Some(0)) => State::Done,
            (_, Some(length)) => State::Sized(length),
            (_, None) => State::UntilClose,
        })
    }
}
