//! Makes events, and reads them as a reply.

use llmload_core::clock::Arrival;
use llmload_core::wire::api::Api;
use llmload_core::wire::observed::Observed;
use llmload_core::wire::reply::{Expected, Reply};

pub const HEAD: &str = "HTTP/1.1 200 OK\r\n\r\n";
pub const FINISH: &str = "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\n";
pub const DONE: &str = "data: [DONE]\n\n";
pub const MAX_TOKENS: i64 = 100;

pub const EXPECTED: Expected = Expected {
    api: Api::Chunks,
    max_tokens: MAX_TOKENS,
    is_history: true,
    has_tokenizer: false,
    doubts_constant_count: false,
};

pub fn fed<B: AsRef<[u8]>>(expected: Expected, reads: impl IntoIterator<Item = (i64, B)>) -> Reply {
    let mut reply = Reply::new(expected);
    for (ns, bytes) in reads {
        let arrival = Arrival {
            ns,
            read_ns: ns + 1,
            by_kernel: true,
        };
        reply.feed(bytes.as_ref(), arrival);
    }
    reply
}

pub fn read_timed<B: AsRef<[u8]>>(
    reads: impl IntoIterator<Item = (i64, B)>,
    tokens_per_chunk: f64,
) -> Observed {
    let mut reply = fed(EXPECTED, reads);
    reply.close(None);
    reply.into_observed(tokens_per_chunk)
}

/// A reply that is still open. Event `i` arrives at time `i + 1`.
pub fn open<E: AsRef<str>>(expected: Expected, events: &[E]) -> Reply {
    let reads = [HEAD].into_iter().chain(events.iter().map(E::as_ref));
    fed(expected, (0..).zip(reads))
}

pub fn read<E: AsRef<str>>(events: &[E]) -> Observed {
    let mut reply = open(EXPECTED, events);
    reply.close(None);
    reply.into_observed(1.0)
}

pub fn event(fields: &str) -> String {
    format!("data: {{{fields}}}\n\n")
}

pub fn delta(fields: &str) -> String {
    event(&format!(r#""choices":[{{"delta":{{{fields}}}}}]"#))
}

pub fn content(text: &str) -> String {
    delta(&format!(r#""content":"{text}""#))
}

pub fn counted(text: &str, count: usize) -> String {
    let choices = format!(r#""choices":[{{"delta":{{"content":"{text}"}}}}]"#);
    event(&format!(
        r#"{choices},"usage":{{"completion_tokens":{count}}}"#
    ))
}

pub fn total(count: usize) -> String {
    event(&format!(
        r#""choices":[],"usage":{{"completion_tokens":{count}}}"#
    ))
}
