//! An HTTP/1.1 response, decoded in place as its bytes arrive.
//!
//! The head is parsed by httparse. The body is unframed here, not by a client library, because each
//! piece must stay with the stamp of the read that brought it: hyper reads ahead of its consumer.

use crate::failure::{Failure, Kind};

const MAX_HEAD_BYTES: usize = 256 * 1024;

#[derive(Default)]
pub struct Head {
    /// 0 until the head is complete.
    pub status: u16,
    pub keep_alive: bool,
    pub location: Option<String>,
    pub retry_after_s: Option<f64>,
}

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
        mut body: impl FnMut(&Head, &[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        while let Some(&byte) = bytes.first() {
            let mut used = 1;
            self.state = match self.state {
                State::Head => {
                    used = self.read_head(bytes)?;
                    self.state
                }
                State::Sized(left) | State::ChunkData(left) => {
                    used = left.min(bytes.len() as u64) as usize;
                    body(&self.head, &bytes[..used])?;
                    match (self.state, left - used as u64) {
                        (State::Sized(_), 0) => State::Done,
                        (State::Sized(_), left) => State::Sized(left),
                        (_, 0) => State::ChunkDataEnd,
                        (_, left) => State::ChunkData(left),
                    }
                }
                State::UntilClose => return body(&self.head, bytes),
                State::ChunkSize(size) => match (byte as char).to_digit(16) {
                    Some(digit) if size >> 56 == 0 => {
                        State::ChunkSize(size << 4 | u64::from(digit))
                    }
                    None if matches!(byte, b'\r' | b'\n' | b';' | b' ') => {
                        used = 0;
                        State::ChunkSizeEnd(size)
                    }
                    _ => {
                        return Err(Kind::Protocol.because("the reply has a broken HTTP chunk size"));
                    }
                },
                State::ChunkSizeEnd(0) if byte == b'\n' => State::Trailer {
                    line_is_empty: true,
                },
                State::ChunkSizeEnd(size) if byte == b'\n' => State::ChunkData(size),
                State::ChunkDataEnd if byte == b'\n' => State::ChunkSize(0),
                State::ChunkDataEnd if byte != b'\r' => {
                    return Err(
                        Kind::Protocol.because("an HTTP chunk is longer than its stated size")
                    );
                }
                State::Trailer {
                    line_is_empty: true,
                } if byte == b'\n' => State::Done,
                State::Trailer { .. } if byte != b'\r' => State::Trailer {
                    line_is_empty: byte == b'\n',
                },
                State::Done => {
                    self.head.keep_alive = false;
                    return Ok(());
                }
                unchanged => unchanged,
            };
            bytes = &bytes[used..];
        }
        Ok(())
    }

    /// Returns how many of `bytes` belong to the head.
    fn read_head(&mut self, bytes: &[u8]) -> Result<usize, Failure> {
        let earlier = self.head_bytes.len();
        self.head_bytes.extend_from_slice(bytes);
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut parsed = httparse::Response::new(&mut headers);
        let length = match parsed.parse(&self.head_bytes) {
            Ok(httparse::Status::Complete(length)) => length,
            Ok(_) if self.head_bytes.len() <= MAX_HEAD_BYTES => return Ok(bytes.len()),
            Ok(_) => {
                return Err(Kind::Limit.because("the reply's headers pass the limit of 256 KiB"));
            }
            Err(error) => {
                return Err(Kind::Protocol.because(format!("the reply is not HTTP/1.1 ({error})")));
            }
        };
        let header = |name: &str| {
            let found = parsed
                .headers
                .iter()
                .find(|header| header.name.eq_ignore_ascii_case(name))?;
            Some(String::from_utf8_lossy(found.value).trim().to_owned())
        };
        let says = |name, word| {
            header(name).is_some_and(|value| value.to_ascii_lowercase().contains(word))
        };
        if let Some(status @ 200..) = parsed.code {
            if header("content-encoding").is_some() && !says("content-encoding", "identity") {
                return Err(
                    Kind::Protocol.because("the reply is compressed, though we asked for none")
                );
            }
            self.state = match header("content-length").and_then(|value| value.parse().ok()) {
                _ if says("transfer-encoding", "chunked") => State::ChunkSize(0),
                _ if matches!(status, 204 | 304) => State::Done,
                Some(0) => State::Done,
                Some(length) => State::Sized(length),
                None => State::UntilClose,
            };
            self.head = Head {
                status,
                keep_alive: parsed.version == Some(1) && !says("connection", "close"),
                location: header("location"),
                retry_after_s: header("retry-after").and_then(|value| value.parse().ok()),
            };
        }
        self.head_bytes = Vec::new();
        Ok(length - earlier)
    }
}
