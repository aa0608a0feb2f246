//! Reads a request. The body is searched, not parsed: parsing a long prompt would cost the server
//! more than sending it costs the client.

use std::io;

use memchr::{memchr_iter, memmem};

const MOST_HEADERS: usize = 64;
const DEFAULT_REPLY_TOKENS: u64 = 16;

pub enum Request {
    Truth,
    Health,
    Models,
    Completion(Completion),
    Unknown,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Chat,
    Completions,
    Responses,
    Messages,
}

pub struct Completion {
    pub api: Api,
    pub is_streamed: bool,
    /// Whether every event is to carry the counts so far.
    pub running_usage: bool,
    /// One for each word of the body.
    pub prompt_tokens: u64,
    pub reply_tokens: u64,
}

/// None until the whole request has come.
pub fn parse(bytes: &[u8]) -> io::Result<Option<Request>> {
    let mut headers = [httparse::EMPTY_HEADER; MOST_HEADERS];
    let mut head = httparse::Request::new(&mut headers);
    let httparse::Status::Complete(body_at) = head.parse(bytes).map_err(io::Error::other)? else {
        return Ok(None);
    };
    let length = (head.headers.iter())
        .find(|header| header.name.eq_ignore_ascii_case("content-length"))
        .and_then(|header| leading_number(header.value));
    let Some(body) = bytes[body_at..].get(..length.unwrap_or(0) as usize) else {
        return Ok(None);
    };
    Ok(Some(match head.method.zip(head.path) {
        Some(("GET", "/truth")) => Request::Truth,
        Some(("GET", "/health")) => Request::Health,
        Some(("GET", "/v1/models")) => Request::Models,
        Some(("POST", "/v1/chat/completions")) => Request::Completion(completion(body, Api::Chat)),
        Some(("POST", "/v1/completions")) => {
            Request::Completion(completion(body, Api::Completions))
        }
        Some(("POST", "/v1/responses")) => Request::Completion(completion(body, Api::Responses)),
        Some(("POST", "/v1/messages")) => Request::Completion(completion(body, Api::Messages)),
        _ => Request::Unknown,
    }))
}

fn completion(body: &[u8], api: Api) -> Completion {
    let is_set = |key| value_of(body, key).is_some_and(|value| value.starts_with(b"true"));
    let count = |key| {
        value_of(body, key)
            .and_then(leading_number)
            .filter(|&count| count > 0)
    };
    Completion {
        api,
        is_streamed: is_set(r#""stream""#),
        running_usage: is_set(r#""continuous_usage_stats""#),
        prompt_tokens: 1 + memchr_iter(b' ', body).count() as u64,
        reply_tokens: count(r#""max_completion_tokens""#)
            .or_else(|| count(r#""max_tokens""#))
            .or_else(|| count(r#""max_output_tokens""#))
            .unwrap_or(DEFAULT_REPLY_TOKENS),
    }
}

/// The rest of the body, from the key's value on.
fn value_of<'a>(body: &'a [u8], quoted_key: &str) -> Option<&'a [u8]> {
    let after_key = &body[memmem::find(body, quoted_key.as_bytes())? + quoted_key.len()..];
    let value = after_key.trim_ascii_start().strip_prefix(b":")?;
    Some(value.trim_ascii_start())
}

fn leading_number(text: &[u8]) -> Option<u64> {
    let digits = text.split(|byte| !byte.is_ascii_digit()).next()?;
    str::from_utf8(digits).ok()?.parse().ok()
}
