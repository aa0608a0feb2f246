//! The adapter for the events of Anthropic's Messages API.

use std::cell::RefCell;
use std::thread::LocalKey;

use crate::failure::Failure;
use crate::wire::delta::{Delta, TextKind, finish};
use crate::wire::node::{Members, Node};
use crate::wire::typed::{Dialect, Said, TextParser};

thread_local! {
    static PARSER: RefCell<TextParser> = RefCell::default();
}

/// The three parts of the prompt's size. A usage may give any of them, and replaces only those:
/// vLLM's first has the whole prompt as its input, and its last has the parts.
#[derive(Default)]
pub struct Messages {
    uncached_tokens: Option<i32>,
    read_from_cache: Option<i32>,
    written_to_cache: Option<i32>,
}

impl Messages {
    fn prompt_in<'a>(&mut self, usage: &Members) -> Delta<'a> {
        let parts = [
            (&mut self.uncached_tokens, "input_tokens"),
            (&mut self.read_from_cache, "cache_read_input_tokens"),
            (&mut self.written_to_cache, "cache_creation_input_tokens"),
        ];
        let mut prompt_tokens: i32 = 0;
        let gives_a_size = parts.iter().any(|(_, name)| usage.count(name) > Some(0));
        for (part, name) in parts {
            // A gateway writes zeros where it knows nothing.
            if gives_a_size {
                *part = usage.count(name).or(*part);
            }
            prompt_tokens = prompt_tokens.saturating_add(part.unwrap_or(0));
        }
        Delta {
            prompt_tokens: Some(prompt_tokens).filter(|&count| count > 0),
            cached_tokens: self.read_from_cache,
            ..Delta::default()
        }
    }
}

fn finish_reason(stop_reason: &str) -> &[u8] {
    match stop_reason {
        "max_tokens" | "model_context_window_exceeded" => finish::LENGTH,
        "end_turn" | "stop_sequence" => finish::STOP,
        "tool_use" => finish::TOOL_CALLS,
        other => other.as_bytes(),
    }
}

/// A block's start and its deltas have the same fields. A signature is no generated text.
fn text_in<'a>(part: &Members<'a>) -> Option<(TextKind, Node<'a>)> {
    let fields = [
        (TextKind::Content, "text"),
        (TextKind::Reasoning, "thinking"),
        (TextKind::ToolCall, "partial_json"),
        (TextKind::ToolCall, "name"),
    ];
    let named_by_type = match part.text("type") {
        Some("text_delta") => &fields[..1],
        Some("thinking_delta") => &fields[1..2],
        Some("input_json_delta") => &fields[2..3],
        _ => &fields,
    };
    let mut fields = named_by_type.iter();
    fields.find_map(|&(kind, name)| Some((kind, part.get(name)?)))
}

impl Dialect for Messages {
    fn parser() -> &'static LocalKey<RefCell<TextParser>> {
        &PARSER
    }

    #[inline]
    fn is_idle(name: &[u8]) -> bool {
        matches!(name, b"ping" | b"content_block_stop")
    }

    fn text_of<'a>(kind: &str, event: &Members<'a>) -> Option<(TextKind, Node<'a>)> {
        (kind == "content_block_delta").then(|| text_in(&event.inside("delta")))?
    }

    fn read<'a>(&mut self, kind: &str, event: &Members<'a>) -> Result<Said<'a>, Failure> {
        let mut said = Said::default();
        match kind {
            "message_start" => {
                // Its count of the output is a placeholder, often 1.
                let message = event.inside("message");
                said.delta = Some(Delta {
                    response_id: message.text("id").map(str::as_bytes),
                    ..self.prompt_in(&message.inside("usage"))
                });
            }
            "content_block_start" => said.text = text_in(&event.inside("content_block")),
            "message_delta" => {
                let usage = event.inside("usage");
                let stop_reason = event.inside("delta").text("stop_reason");
                said.delta = Some(Delta {
                    finish_reason: stop_reason.map(finish_reason),
                    output_tokens: usage.count("output_tokens").filter(|&count| count > 0),
                    ..self.prompt_in(&usage)
                });
            }
            "message_stop" => said.is_last = true,
            _ => {}
        }
        Ok(said)
    }
}
