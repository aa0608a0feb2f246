//! Splits bytes into server-sent events, as the HTML standard defines them.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memchr::{memchr, memchr2};

use crate::failure::{Failure, Kind};
use crate::wire::json::are_equal;

/// vLLM can echo a prompt's token ids in one line: about 7 MB for a million tokens.
const MAX_EVENT_BYTES: usize = 32 << 20;
/// The most that all replies together may hold in unfinished events.
const MAX_HELD_BYTES: usize = 512 << 20;
/// A buffer up to this size is kept for the next event, and not counted.
const SMALL_BYTES: usize = 8 << 10;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

static HELD_BYTES: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct EventReader {
    line: Vec<u8>,
    name: Vec<u8>,
    data: Vec<u8>,
    after_cr: bool,
    past_first_line: bool,
    /// This reader's part of `HELD_BYTES`.
    counted_bytes: usize,
}

impl EventReader {
    /// `opening` is what `opening_of` gave. If what this returns has no line break, `bytes` are one
    /// event that opens so, and this is its data. They then need not be fed.
    #[inline]
    pub fn data_if_one_event<'a>(&self, opening: &[u8], bytes: &'a [u8]) -> Option<&'a [u8]> {
        let holds_nothing = self.line.is_empty() && self.name.is_empty() && self.data.is_empty();
        let (own_opening, rest) = bytes.split_at_checked(opening.len())?;
        let data = rest.strip_suffix(b"\n\n")?;
        (holds_nothing && !self.after_cr && are_equal(own_opening, opening)).then_some(data)
    }

    /// Gives `on_event` each event's name, which is empty if it has none, and its data.
    pub fn feed(
        &mut self,
        mut bytes: &[u8],
        mut on_event: impl FnMut(&[u8], &[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        while !bytes.is_empty() {
            let after_cr = std::mem::take(&mut self.after_cr);
            if after_cr && bytes[0] == b'\n' {
                bytes = &bytes[1..];
                continue;
            }
            let Some(end) = memchr2(b'\n', b'\r', bytes) else {
                self.line.extend_from_slice(bytes);
                break;
            };
            let (line, rest) = bytes.split_at(end);
            // Nearly every event's data is one whole line in one read, and needs no copy.
            if let Some(data) = line.strip_prefix(b"data: ")
                && let Some(rest) = rest.strip_prefix(b"\n\n")
                && self.line.is_empty()
                && self.data.is_empty()
            {
                self.past_first_line = true;
                on_event(&self.name, data)?;
                if !self.name.is_empty() {
                    empty(&mut self.name);
                }
                bytes = rest;
                continue;
            }
            if let Some(name) = line.strip_prefix(b"event: ")
                && let Some(rest) = rest.strip_prefix(b"\n")
                && self.line.is_empty()
                && name.len() <= SMALL_BYTES
            {
                self.past_first_line = true;
                self.name.clear();
                self.name.extend_from_slice(name);
                bytes = rest;
                continue;
            }
            self.line.extend_from_slice(line);
            self.check_held_bytes()?;
            self.end_line(&mut on_event)?;
            self.after_cr = rest[0] == b'\r';
            bytes = &rest[1..];
        }
        self.check_held_bytes()
    }

    fn end_line(
        &mut self,
        on_event: &mut impl FnMut(&[u8], &[u8]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut line = self.line.as_slice();
        if !self.past_first_line {
            self.past_first_line = true;
            line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        }
        match field_and_value(line) {
            _ if line.is_empty() => {
                if let Some(data) = self.data.strip_suffix(b"\n") {
                    on_event(&self.name, data)?;
                }
                empty(&mut self.name);
                empty(&mut self.data);
            }
            (b"data", value) => {
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            }
            (b"event", value) => {
                empty(&mut self.name);
                self.name.extend_from_slice(value);
            }
            // Not in the standard: older llama.cpp writes an error event as a field of this name.
            (name @ b"error", value) => on_event(name, value)?,
            _ => {}
        }
        empty(&mut self.line);
        Ok(())
    }

    #[inline]
    fn check_held_bytes(&mut self) -> Result<(), Failure> {
        let held = self.line.len() + self.name.len() + self.data.len();
        if held <= SMALL_BYTES && self.counted_bytes == 0 {
            return Ok(());
        }
        self.count_held_bytes(held)
    }

    #[cold]
    fn count_held_bytes(&mut self, held: usize) -> Result<(), Failure> {
        let held_by_others = HELD_BYTES.fetch_sub(self.counted_bytes, Relaxed) - self.counted_bytes;
        HELD_BYTES.fetch_add(held, Relaxed);
        self.counted_bytes = held;
        if held > MAX_EVENT_BYTES {
            return Err(Kind::Limit.because("a line of the stream passes the limit of 32 MiB"));
        }
        if held > SMALL_BYTES && held_by_others + held > MAX_HELD_BYTES {
            let message = "the unfinished lines of all streams pass the limit of 512 MiB";
            return Err(Kind::Limit.because(message));
        }
        Ok(())
    }
}

impl Drop for EventReader {
    fn drop(&mut self) {
        HELD_BYTES.fetch_sub(self.counted_bytes, Relaxed);
    }
}

/// What comes before the data, if `bytes` start as an event plainly does: with one line for any
/// name, and then the data's field.
pub fn opening_of(bytes: &[u8]) -> Option<&[u8]> {
    const DATA_FIELD: &[u8] = b"data: ";
    let data_line = match bytes.starts_with(b"event: ") {
        true => memchr2(b'\n', b'\r', bytes).filter(|&end| bytes[end] == b'\n')? + 1,
        false => 0,
    };
    let has_data = bytes[data_line..].starts_with(DATA_FIELD);
    has_data.then(|| &bytes[..data_line + DATA_FIELD.len()])
}

fn field_and_value(line: &[u8]) -> (&[u8], &[u8]) {
    let Some(colon) = memchr(b':', line) else {
        return (line, b"");
    };
    let value = &line[colon + 1..];
    (&line[..colon], value.strip_prefix(b" ").unwrap_or(value))
}

fn empty(buffer: &mut Vec<u8>) {
    buffer.clear();
    buffer.shrink_to(SMALL_BYTES);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_keeps_its_name_and_passes_it_to_no_other() {
        let wire = b"event: start\ndata: 1\n\ndata: 2\n\nevent: lost\n\n\
                     data: 3\r\n\r\ndata:4\nevent:late\n\n";
        for read_size in 1..=wire.len() {
            let mut reader = EventReader::default();
            let mut events = Vec::new();
            let mut keep = |name: &[u8], data: &[u8]| {
                events.push(format!("{}={}", name.escape_ascii(), data.escape_ascii()));
                Ok(())
            };
            for read in wire.chunks(read_size) {
                reader.feed(read, &mut keep).unwrap();
            }
            assert_eq!(events, ["start=1", "=2", "=3", "late=4"]);
        }
    }
}
