//! The message in an error body, in whichever of the known shapes it comes.

use serde_json::Value;
use serde_json::error::Category;

use crate::failure::{Failure, Kind};

const MESSAGE_PLACES: [&str; 5] = ["/error/message", "/error", "/message", "/detail", ""];

pub fn message_in(body: &[u8]) -> String {
    let parsed: Value = serde_json::from_slice(body).unwrap_or_default();
    let text_at = |place: &&str| parsed.pointer(place)?.as_str();
    match MESSAGE_PLACES.iter().find_map(text_at) {
        Some(message) => message.to_owned(),
        None => String::from_utf8_lossy(body).into_owned(),
    }
}

/// An error that came after the status line had said 200.
pub fn error_in_reply(body: &[u8]) -> Failure {
    Kind::Stream.quoting("", &message_in(body))
}

/// Neither the event nor serde's message is quoted: both can hold the reply's text.
#[cold]
pub fn not_json(error: &serde_json::Error, length: usize) -> Failure {
    let fault = match error.classify() {
        Category::Eof => "it ends early",
        Category::Data => "a value is not what a chunk holds",
        Category::Syntax | Category::Io => "its syntax is broken",
    };
    let place = format!("line {}, column {}", error.line(), error.column());
    Kind::Protocol.because(format!(
        "an event is not a JSON chunk: {fault} ({place}; {length} bytes)"
    ))
}
