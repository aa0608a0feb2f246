//! Splits a byte stream into server-sent events, as the HTML standard defines them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memchr::memchr2;

use crate::failure::{Failure, Kind};

/// vLLM can echo a prompt's token ids in one line: about 7 MB for a million tokens.
pub const MAX_EVENT_BYTES: usize = 32 << 20;
/// The most that all streams together may hold in unfinished events.
const MAX_HELD_BYTES: usize = 512 << 20;
/// A buffer up to this size is kept for the next event, and not counted.
const SMALL_BYTES: usize = 8 << 10;

static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Default, PartialEq)]
pub enum EventType {
    #[default]
    Message,
    Error,
    Other,
}

#[derive(Default)]
pub struct EventReader {
    line: Vec<u8>,
    data: Vec<u8>,
    event_type: EventType,
    after_cr: bool,
    past_first_line: bool,
    counted_bytes: usize,
}

impl EventReader {
    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        mut on_event: impl FnMut(EventType, &[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        while !bytes.is_empty() {
            if std::mem::take(&mut self.after_cr) && bytes[0] == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let Some(end) = memchr2(b'\n', b'\r', bytes) else {
                self.line.extend_from_slice(bytes);
                break;
            };
            let (line, rest) = bytes.split_at(end);
            // Nearly every event is one whole line in one read, and needs no copy.
            if let (Some(data), Some(rest)) =
                (line.strip_prefix(b"data: "), rest.strip_prefix(b"\n\n"))
                && self.line.is_empty()
                && self.data.is_empty()
            {
                self.past_first_line = true;
                on_event(std::mem::take(&mut self.event_type), data)?;
                bytes = rest;
                continue;
            }
            self.line.extend_from_slice(line);
            self.account()?;
            self.end_line(&mut on_event)?;
            self.after_cr = rest[0] == b'\r';
            bytes = &rest[1..];
        }
        self.account()
    }

    fn end_line(
        &mut self,
        on_event: &mut impl FnMut(EventType, &[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut line = self.line.as_slice();
        if !std::mem::replace(&mut self.past_first_line, true) {
            line = line.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(line);
        }
        let (field, value) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
        let value = value
            .strip_prefix(b": ")
            .or(value.strip_prefix(b":"))
            .unwrap_or(value);
        match (field, value) {
            _ if line.is_empty() => {
                let event_type = std::mem::take(&mut self.event_type);
                if self.data.pop().is_some() {
                    on_event(event_type, &self.data)?;
                }
                empty(&mut self.data);
            }
            (b"data", _) => {
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            }
            // Older llama.cpp reports errors in a field of this name.
            (b"error", _) => on_event(EventType::Error, value)?,
            (b"event", b"error") => self.event_type = EventType::Error,
            (b"event", b"message" | b"") => self.event_type = EventType::Message,
            (b"event", _) => self.event_type = EventType::Other,
            _ => {}
        }
        empty(&mut self.line);
        Ok(())
    }

    fn account(&mut self) -> Result<(), Failure> {
        let held = self.line.len() + self.data.len();
        if held <= SMALL_BYTES && self.counted_bytes == 0 {
            return Ok(());
        }
        let others = HELD_BYTES.fetch_sub(self.counted_bytes, Relaxed) - self.counted_bytes;
        HELD_BYTES.fetch_add(held, Relaxed);
        self.counted_bytes = held;
        if held > MAX_EVENT_BYTES {
            Err(Kind::Limit.because("a line of the stream passes the limit of 32 MiB"))
        } else if held > SMALL_BYTES && others + held > MAX_HELD_BYTES {
            Err(Kind::Limit
                .because("the unfinished lines of all streams pass the limit of 512 MiB"))
        } else {
            Ok(())
        }
    }
}

fn empty(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(SMALL_BYTES);
}

impl Drop for EventReader {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(self.counted_bytes, Relaxed);
    }
}
