//! What one event adds to a reply, in no API's terms. An adapter fills it in; the tally reads it.

/// Each text is a slice of the event, still JSON-escaped, and never empty.
pub struct Delta<'a> {
    pub response_id: Option<&'a [u8]>,
    pub text: Option<Text<'a>>,
    pub finish_reason: Option<&'a [u8]>,
    /// The tokens in this event, where the server lists them; else 0.
    pub listed_tokens: i32,
    /// The server's count of the whole reply so far, if above 0.
    pub output_tokens: Option<i32>,
    pub reasoning_tokens: Option<i32>,
    /// With the cached ones.
    pub prompt_tokens: Option<i32>,
    pub cached_tokens: Option<i32>,
}

#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub kind: TextKind,
    pub bytes: &'a [u8],
}

#[derive(Clone, Copy, PartialEq)]
pub enum TextKind {
    Content,
    ToolCall,
    Reasoning,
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
