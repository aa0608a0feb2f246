//! What a front end, a proxy or a gateway refuses, hides or holds back.

use serde::Deserialize;
use serde_json::Value;

use crate::answer::Answer;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Gateway {
    // Requests.
    pub status: Option<u16>,
    pub drop: Option<u64>,
    pub reject_field: Option<String>,
    pub least_max_tokens: Option<u64>,
    pub cap_max_tokens: Option<usize>,
    pub no_empty_assistant: bool,
    pub too_long_words: Option<String>,
    pub too_large: bool,
    pub no_route: Option<String>,
    pub ignore_images: bool,
    // Replies.
    pub buffer: Option<usize>,
    pub join: Option<usize>,
    pub replay: Option<u64>,
    // What it tells of itself.
    pub generic: bool,
    pub generic_owner: bool,
    pub no_limit: bool,
    pub no_tokenize: bool,
    pub metrics_status: Option<u16>,
    pub endless_metrics: bool,
    pub second_model: bool,
    pub alias: Option<String>,
    pub lora: Option<String>,
}

impl Gateway {
    /// `max_tokens` is the length that the body states.
    pub fn refusal(&self, body: &Value, max_tokens: Option<u64>) -> Option<Answer> {
        let is_sent = |field: &&String| {
            body.get(field)
                .or(body["stream_options"].get(field))
                .is_some()
        };
        let is_missed = |least: &u64| max_tokens.is_some_and(|asked| asked < *least);
        if let Some(field) = self.reject_field.as_ref().filter(is_sent) {
            let message = format!("Unrecognized request argument supplied: {field}");
            Some(Answer::refusal(400, message))
        } else if let Some(least) = self.least_max_tokens.filter(is_missed) {
            let message = format!("Invalid 'max_tokens': expected a value >= {least}.");
            Some(Answer::refusal(400, message))
        } else if self.no_empty_assistant && has_empty_assistant_message(body) {
            let message = "An assistant message must have content or tool calls.";
            Some(Answer::refusal(400, message))
        } else {
            self.status
                .map(|status| Answer::refusal(status, "simulated refusal"))
        }
    }

    pub fn too_long(&self, limit: usize, prompt: usize, asked: usize) -> Answer {
        if self.too_large {
            return Answer::Whole {
                status: 413,
                content_type: "text/html",
                body: "<html><title>413 Request Entity Too Large</title></html>\n".into(),
            };
        }
        let message = self.too_long_words.clone().unwrap_or_else(|| {
            format!(
                "This model's maximum context length is {limit} tokens. \
                 You asked for {prompt} prompt tokens and {asked} output tokens."
            )
        });
        Answer::refusal(400, message)
    }

    /// Whether it serves this name besides the model's own.
    pub fn also_serves(&self, model: &str) -> bool {
        let names = [self.alias.as_deref(), self.lora.as_deref()];
        self.second_model || names.contains(&Some(model))
    }
}

fn has_empty_assistant_message(body: &Value) -> bool {
    let lists = [&body["messages"], &body["input"]];
    let mut messages = lists.into_iter().filter_map(Value::as_array).flatten();
    messages.any(|message| {
        let is_empty = match &message["content"] {
            Value::String(text) => text.trim().is_empty(),
            Value::Array(parts) => parts.is_empty(),
            _ => true,
        };
        message["role"] == "assistant" && is_empty && message["tool_calls"].is_null()
    })
}
