//! An event's bytes around its JSON: its lines, and the HTTP chunk that holds them.

use crate::faults::wire::Wire;

/// An HTTP chunk's size is filled in after its data is written, so it has a fixed width.
const SIZE_LINE: &str = "0000000\r\n";
const SIZE_DIGITS: usize = 7;
pub const BODY_END: &str = "0\r\n\r\n";

pub trait Put {
    fn put(&mut self, text: &str) -> &mut Self;
    fn number(&mut self, number: usize) -> &mut Self;
}

impl Put for Vec<u8> {
    #[inline]
    fn put(&mut self, text: &str) -> &mut Self {
        self.extend_from_slice(text.as_bytes());
        self
    }

    fn number(&mut self, number: usize) -> &mut Self {
        self.put(itoa::Buffer::new().format(number))
    }
}

/// A response that is not streamed.
pub fn json_response(body: &[u8]) -> Vec<u8> {
    let mut response = Vec::with_capacity(body.len());
    response.put("HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: ");
    response.number(body.len()).put("\r\n\r\n");
    response.extend_from_slice(body);
    response
}

impl Wire {
    pub fn stream_head(&self, out: &mut Vec<u8>) {
        let content_type = if self.text_plain {
            "text/plain"
        } else {
            "text/event-stream"
        };
        out.put("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n");
        out.put("content-type: ").put(content_type).put("\r\n\r\n");
    }

    /// `name` is empty for an event that has none.
    pub fn event(&self, name: &str, out: &mut Vec<u8>, write_data: impl FnOnce(&mut Vec<u8>)) {
        let space = if self.no_space { "" } else { " " };
        self.frame(out, |out| {
            if !name.is_empty() {
                out.put("event:").put(space).put(name).put(self.line_end());
            }
            write_data(out.put("data:").put(space));
        });
    }

    /// Writes one HTTP chunk that holds some lines and the blank line after them.
    pub fn frame(&self, out: &mut Vec<u8>, write_lines: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        write_lines(out.put(SIZE_LINE));
        out.put(self.line_end()).put(self.line_end());
        let mut size = out.len() - start - SIZE_LINE.len();
        for digit in out[start..start + SIZE_DIGITS].iter_mut().rev() {
            *digit = b"0123456789abcdef"[size % 16];
            size /= 16;
        }
        out.put("\r\n");
    }

    fn line_end(&self) -> &'static str {
        match self {
            Self { crlf: true, .. } => "\r\n",
            Self { cr: true, .. } => "\r",
            _ => "\n",
        }
    }
}
