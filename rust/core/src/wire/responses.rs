//! The adapter for the events of OpenAI's Responses API.

use std::cell::RefCell;
use std::thread::LocalKey;

use crate::failure::{Failure, Kind};
use crate::wire::delta::{Delta, TextKind, finish};
use crate::wire::error_body::error_in_reply;
use crate::wire::node::{Members, Node};
use crate::wire::typed::{Dialect, Said, TextParser};

thread_local! {
    static PARSER: RefCell<TextParser> = RefCell::default();
}

pub struct Responses {
    max_tokens: i64,
    has_called_a_tool: bool,
}

impl Responses {
    pub fn new(max_tokens: i64) -> Self {
        Self {
            max_tokens,
            has_called_a_tool: false,
        }
    }

    fn ending<'a>(&self, kind: &str, response: &Members<'a>) -> Result<Delta<'a>, Failure> {
        if let Some(error) = response.get("error") {
            return Err(error_in_reply(error.raw().as_bytes()));
        }
        let status = response.text("status").unwrap_or_default();
        let has_failed = |word: &str| word.ends_with("failed") || word.ends_with("cancelled");
        if has_failed(kind) || has_failed(status) {
            let message = "the server ended the response as failed or cancelled, and gave no cause";
            return Err(Kind::Stream.because(message));
        }

        let usage = response.inside("usage");
        let positive = |count: Option<i32>| count.filter(|&count| count > 0);
        let output_tokens = positive(usage.count("output_tokens"));
        let is_incomplete = kind.ends_with("incomplete") || status == "incomplete";
        // llama.cpp calls a reply complete though it stopped at the limit.
        let is_full = output_tokens.is_some_and(|count| i64::from(count) >= self.max_tokens);
        let finish_reason = match response.inside("incomplete_details").text("reason") {
            Some("max_output_tokens" | "max_tokens") => finish::LENGTH,
            Some(other) => other.as_bytes(),
            None if is_incomplete || is_full => finish::LENGTH,
            None if self.has_called_a_tool => finish::TOOL_CALLS,
            None => finish::STOP,
        };
        let output_details = usage.inside("output_tokens_details");
        Ok(Delta {
            response_id: response.text("id").map(str::as_bytes),
            finish_reason: Some(finish_reason),
            output_tokens,
            reasoning_tokens: positive(output_details.count("reasoning_tokens")),
            prompt_tokens: positive(usage.count("input_tokens")),
            cached_tokens: usage.inside("input_tokens_details").count("cached_tokens"),
            ..Delta::default()
        })
    }
}

impl Dialect for Responses {
    fn parser() -> &'static LocalKey<RefCell<TextParser>> {
        &PARSER
    }

    /// The end of each part repeats its whole text.
    #[inline]
    fn is_idle(name: &[u8]) -> bool {
        let ends_a_part = name.ends_with(b".done") && name != b"response.done";
        ends_a_part || matches!(name, b"response.in_progress" | b"ping")
    }

    fn text_of<'a>(kind: &str, event: &Members<'a>) -> Option<(TextKind, Node<'a>)> {
        let text_kind = match kind.strip_prefix("response.")?.strip_suffix(".delta")? {
            "output_text" | "refusal" => TextKind::Content,
            part if part.starts_with("reasoning") => TextKind::Reasoning,
            part if part.contains("_call_") => TextKind::ToolCall,
            _ => return None,
        };
        Some((text_kind, event.get("delta")?))
    }

    fn read<'a>(&mut self, kind: &str, event: &Members<'a>) -> Result<Said<'a>, Failure> {
        let mut said = Said::default();
        match kind.strip_prefix("response.").unwrap_or_default() {
            "created" => {
                said.delta = Some(Delta {
                    response_id: event.inside("response").text("id").map(str::as_bytes),
                    ..Delta::default()
                });
            }
            "output_item.added" => {
                // Only a call has a name, which the model wrote.
                let name = event.inside("item").get("name");
                self.has_called_a_tool |= name.is_some();
                said.text = name.map(|name| (TextKind::ToolCall, name));
            }
            "completed" | "incomplete" | "done" | "failed" | "cancelled" => {
                said.delta = Some(self.ending(kind, &event.inside("response"))?);
                said.is_last = true;
            }
            _ => {}
        }
        Ok(said)
    }
}
