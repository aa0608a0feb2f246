//! A reply in OpenAI's Responses API.

use std::ops::Range;

use serde_json::{Value, json};

use crate::faults::wire::Wire;
use crate::reply::framing::Put;
use crate::reply::wanted::{Form, Part, STREAM_ERROR, Wanted};

pub struct Responses {
    wanted: Wanted,
    faults: Wire,
    /// With no status, output or usage yet.
    response: Value,
    item_id: String,
    open_item: Option<Part>,
    text: Vec<u8>,
    items_ended: Vec<Value>,
    events_sent: usize,
}

fn item_of(part: Part, text: &str) -> Value {
    match part {
        Part::Text => {
            let content = json!([{"type": "output_text", "text": text}]);
            json!({"type": "message", "role": "assistant", "content": content})
        }
        Part::Thinking => {
            json!({"type": "reasoning", "content": [{"type": "reasoning_text", "text": text}]})
        }
        Part::ToolCall => json!({"type": "function_call", "name": "", "arguments": text}),
    }
}

impl Responses {
    pub fn new(id: &str, model: &str, wanted: Wanted, faults: Wire) -> Self {
        Self {
            wanted,
            faults,
            response: json!({"id": id, "object": "response", "model": model}),
            item_id: format!("item-{id}"),
            open_item: None,
            text: Vec::new(),
            items_ended: Vec::new(),
            events_sent: 0,
        }
    }

    fn send(&mut self, kind: &str, mut event: Value, out: &mut Vec<u8>) {
        event["type"] = kind.into();
        event["sequence_number"] = self.events_sent.into();
        self.events_sent += 1;
        let write = |out: &mut Vec<u8>| _ = out.put(&event.to_string());
        self.faults.event(kind, out, write);
    }

    fn with_status(&self, status: &str) -> Value {
        let mut response = self.response.clone();
        response["status"] = status.into();
        response
    }

    /// With `no-finish-reason`, a reply at its limit is called complete, as llama.cpp's are.
    fn ended(&self, output: Value, cached_tokens: usize) -> Value {
        let mut response = self.with_status("completed");
        if self.wanted.is_at_the_limit && !self.faults.no_finish_reason {
            response["status"] = "incomplete".into();
            response["incomplete_details"] = json!({"reason": "max_output_tokens"});
        }
        response["output"] = output;
        let Wanted {
            prompt_tokens,
            length,
            ..
        } = self.wanted;
        let is_told = self.faults.reasoning_tokens;
        let reasoning_tokens = usize::from(is_told) * self.faults.thinking_among(length);
        if !self.faults.no_usage {
            response["usage"] = json!({
                "input_tokens": prompt_tokens,
                "input_tokens_details": {"cached_tokens": cached_tokens},
                "output_tokens": length,
                "output_tokens_details": {"reasoning_tokens": reasoning_tokens},
                "total_tokens": prompt_tokens + length,
            });
        }
        response
    }

    fn end_item(&mut self, out: &mut Vec<u8>) {
        if let Some(part) = self.open_item.take() {
            let item = item_of(part, &String::from_utf8_lossy(&self.text));
            self.send("response.output_item.done", json!({"item": item}), out);
            self.items_ended.push(item);
            self.text.clear();
        }
    }
}

impl Form for Responses {
    fn opening(&mut self, _: Option<usize>, out: &mut Vec<u8>) {
        let event = json!({"response": self.with_status("in_progress")});
        self.send("response.created", event.clone(), out);
        self.send("response.in_progress", event, out);
    }

    fn chunk(&mut self, tokens: Range<usize>, text: &[u8], _: bool, out: &mut Vec<u8>) {
        if text.is_empty() {
            return;
        }
        let part = Part::at(tokens.start, &self.faults);
        if self.open_item != Some(part) {
            self.end_item(out);
            let event = json!({"item": item_of(part, "")});
            self.send("response.output_item.added", event, out);
            self.open_item = Some(part);
        }
        let kind = match part {
            Part::Text => "response.output_text.delta",
            Part::Thinking => "response.reasoning_text.delta",
            Part::ToolCall => "response.function_call_arguments.delta",
        };
        self.faults.event(kind, out, |out| {
            out.put(r#"{"type":""#).put(kind).put(r#"","item_id":""#);
            out.put(&self.item_id).put(r#"","sequence_number":"#);
            out.number(self.events_sent).put(r#","delta":""#);
            out.extend_from_slice(text);
            out.put(r#""}"#);
        });
        self.events_sent += 1;
        self.text.extend_from_slice(text);
    }

    fn ending(&mut self, cached_tokens: usize, out: &mut Vec<u8>) {
        if self.faults.cut.is_some() {
            return;
        }
        self.end_item(out);
        let output = std::mem::take(&mut self.items_ended).into();
        let mut response = self.ended(output, cached_tokens);
        if self.faults.stream_error.is_some() {
            response = self.with_status("failed");
            response["error"] = json!({"code": "server_error", "message": STREAM_ERROR});
        }
        let kind = format!(
            "response.{}",
            response["status"].as_str().unwrap_or_default()
        );
        self.send(&kind, json!({"response": response}), out);
    }

    fn whole(&self, text: &str, cached_tokens: usize) -> Vec<u8> {
        let response = self.ended(json!([item_of(Part::Text, text)]), cached_tokens);
        response.to_string().into_bytes()
    }
}
