//! A reply in Anthropic's Messages API.

use std::ops::Range;

use serde_json::{Value, json};

use crate::faults::wire::Wire;
use crate::reply::framing::Put;
use crate::reply::wanted::{Form, Part, STREAM_ERROR, Wanted};

pub struct Messages {
    wanted: Wanted,
    faults: Wire,
    /// With no content or usage yet.
    message: Value,
    open_block: Option<Part>,
    blocks_ended: usize,
}

impl Messages {
    pub fn new(id: &str, model: &str, wanted: Wanted, faults: Wire) -> Self {
        Self {
            wanted,
            faults,
            message: json!({"id": id, "type": "message", "role": "assistant", "model": model}),
            open_block: None,
            blocks_ended: 0,
        }
    }

    fn send(&self, kind: &str, mut event: Value, out: &mut Vec<u8>) {
        event["type"] = kind.into();
        let write = |out: &mut Vec<u8>| _ = out.put(&event.to_string());
        self.faults.event(kind, out, write);
    }

    /// The input leaves out the cached tokens, once those are known.
    fn usage(&self, cached_tokens: Option<usize>, output_tokens: usize) -> Value {
        if self.faults.no_usage {
            return Value::Null;
        }
        json!({
            "input_tokens": self.wanted.prompt_tokens - cached_tokens.unwrap_or(0),
            "cache_read_input_tokens": cached_tokens,
            "output_tokens": output_tokens,
        })
    }

    fn stop_reason(&self) -> Option<&'static str> {
        let reason = match (self.wanted.is_at_the_limit, self.faults.tool_calls) {
            (true, _) => "max_tokens",
            (false, true) => "tool_use",
            (false, false) => "end_turn",
        };
        (!self.faults.no_finish_reason).then_some(reason)
    }

    fn begin_block(&mut self, part: Part, out: &mut Vec<u8>) {
        self.end_block(out);
        let block = match part {
            Part::Text => json!({"type": "text", "text": ""}),
            Part::Thinking => json!({"type": "thinking", "thinking": ""}),
            Part::ToolCall => json!({"type": "tool_use", "id": "call", "name": "", "input": {}}),
        };
        let event = json!({"index": self.blocks_ended, "content_block": block});
        self.send("content_block_start", event, out);
        self.open_block = Some(part);
    }

    fn end_block(&mut self, out: &mut Vec<u8>) {
        let Some(part) = self.open_block.take() else {
            return;
        };
        let index = self.blocks_ended;
        if part == Part::Thinking {
            let delta = json!({"type": "signature_delta", "signature": "c2lnbmVk"});
            let event = json!({"index": index, "delta": delta});
            self.send("content_block_delta", event, out);
        }
        self.send("content_block_stop", json!({"index": index}), out);
        self.blocks_ended += 1;
    }
}

impl Form for Messages {
    fn opening(&mut self, cached_tokens: Option<usize>, out: &mut Vec<u8>) {
        let mut message = self.message.clone();
        message["content"] = json!([]);
        message["usage"] = self.usage(cached_tokens, 1);
        self.send("message_start", json!({"message": message}), out);
    }

    fn chunk(&mut self, tokens: Range<usize>, text: &[u8], _: bool, out: &mut Vec<u8>) {
        if text.is_empty() {
            return;
        }
        let part = Part::at(tokens.start, &self.faults);
        if self.open_block != Some(part) {
            self.begin_block(part, out);
        }
        let before_text = match part {
            Part::Text => r#","delta":{"type":"text_delta","text":""#,
            Part::Thinking => r#","delta":{"type":"thinking_delta","thinking":""#,
            Part::ToolCall => r#","delta":{"type":"input_json_delta","partial_json":""#,
        };
        self.faults.event("content_block_delta", out, |out| {
            out.put(r#"{"type":"content_block_delta","index":"#);
            out.number(self.blocks_ended).put(before_text);
            out.extend_from_slice(text);
            out.put(r#""}}"#);
        });
    }

    fn ending(&mut self, cached_tokens: usize, out: &mut Vec<u8>) {
        if self.faults.cut.is_some() {
            return;
        }
        if self.faults.stream_error.is_some() {
            // As SGLang does, it still ends the message.
            let error = json!({"type": "api_error", "message": STREAM_ERROR});
            self.send("error", json!({"error": error}), out);
        } else {
            self.end_block(out);
            let usage = self.usage(Some(cached_tokens), self.wanted.length);
            let event = json!({"delta": {"stop_reason": self.stop_reason()}, "usage": usage});
            self.send("message_delta", event, out);
        }
        if !self.faults.no_done {
            self.send("message_stop", json!({}), out);
        }
    }

    fn whole(&self, text: &str, cached_tokens: usize) -> Vec<u8> {
        let mut message = self.message.clone();
        message["content"] = json!([{"type": "text", "text": text}]);
        message["stop_reason"] = self.stop_reason().into();
        message["usage"] = self.usage(Some(cached_tokens), self.wanted.length);
        message.to_string().into_bytes()
    }
}
