//! What one event adds to a reply, in no API's terms. An adapter fills it in; the tally reads it.

use crate::wire::span::Span;

/// The usual reasons for a reply's end. Every API's own words for them become these.
pub mod finish {
    pub const LENGTH: &[u8] = b"length";
    pub const STOP: &[u8] = b"stop";
    pub const TOOL_CALLS: &[u8] = b"tool_calls";
}

/// Each text is a slice of the event, still JSON-escaped, and never empty.
#[derive(Default)]
pub struct Delta<'a> {
    pub response_id: Option<&'a [u8]>,
    pub texts: Texts<'a>,
    pub finish_reason: Option<&'a [u8]>,
    /// The tokens in this event, where the server lists them; else 0.
    pub listed_tokens: i32,
    /// The server's count, if above 0. Only its behaviour tells what it is a count of.
    pub output_tokens: Option<i32>,
    pub reasoning_tokens: Option<i32>,
    /// With the cached ones.
    pub prompt_tokens: Option<i32>,
    pub cached_tokens: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Text<'a> {
    pub kind: TextKind,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TextKind {
    Content,
    ToolCall,
    Reasoning,
    /// In a field whose name does not say what it holds.
    Unknown,
}

/// Where a string lies that may be generated text.
#[derive(Clone, Copy)]
pub struct TextPlace {
    pub kind: TextKind,
    /// The same for the strings of one field, such as a list of parts.
    pub field: u32,
    pub span: Span,
}

/// An event's generated text.
#[derive(Clone, Copy, Default)]
pub struct Texts<'a> {
    pub json: &'a [u8],
    /// In the order of their kinds.
    pub places: &'a [TextPlace],
}

impl<'a> Texts<'a> {
    /// The text in that place, unless it is empty or an earlier field gives it too.
    #[inline(always)]
    pub fn new_at(self, index: usize) -> Option<Text<'a>> {
        let place = &self.places[index];
        let bytes = self.bytes(place);
        let is_outranked = |earlier| self.outranks(earlier, place);
        let is_new = !bytes.is_empty() && !self.places[..index].iter().any(is_outranked);
        is_new.then_some(Text {
            kind: place.kind,
            bytes,
        })
    }

    fn bytes(self, place: &TextPlace) -> &'a [u8] {
        let quoted = place.span.of(self.json);
        &quoted[1..quoted.len() - 1]
    }

    /// Two fields of one kind hold one text, and an unknown field beside any text is a label.
    fn outranks(self, earlier: &TextPlace, later: &TextPlace) -> bool {
        let text = self.bytes(earlier);
        let says_the_same =
            [earlier.kind, TextKind::Unknown].contains(&later.kind) || text == self.bytes(later);
        earlier.field != later.field && !text.is_empty() && says_the_same
    }
}

/// What an event turned out to be.
#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    /// No part of the reply, such as a keep-alive.
    Ignored,
    Delta,
    /// The server has said all that it has to.
    Done,
}
