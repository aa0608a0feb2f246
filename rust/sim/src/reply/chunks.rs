//! A reply in OpenAI's chat or completions API. Its chunks are written by hand, for speed.

use std::ops::Range;

use serde_json::json;

use crate::api::Api;
use crate::faults::wire::Wire;
use crate::reply::framing::Put;
use crate::reply::wanted::{Form, STREAM_ERROR, Wanted};

const FIRST_TOKEN_ID: usize = 1000;
const TOKEN_IDS: usize = 9000;

pub struct Chunks {
    wanted: Wanted,
    faults: Wire,
    /// What every chunk starts with, up to its choices.
    opening: String,
}

impl Chunks {
    pub fn new(id: &str, model: &str, received_ns: i64, wanted: Wanted, faults: Wire) -> Self {
        let object = if wanted.api == Api::Chat {
            "chat.completion.chunk"
        } else {
            "text_completion"
        };
        let created = received_ns / 1_000_000_000;
        let model = json!(model);
        let opening = format!(
            r#"{{"id":"{id}","object":"{object}","created":{created},"model":{model},"choices":"#
        );
        Self {
            wanted,
            faults,
            opening,
        }
    }
}

impl Form for Chunks {
    fn opening(&mut self, _: Option<usize>, out: &mut Vec<u8>) {
        if self.faults.empty_chunks {
            self.fixed_chunk(out, r#"null,"usage":null"#);
            self.fixed_chunk(
                out,
                r#"[{"index":0,"delta":{"content":null}}],"usage":null"#,
            );
        }
        if let Some(bytes) = self.faults.long_line {
            let padding = "x".repeat(bytes);
            self.fixed_chunk(out, &format!(r#"[],"padding":"{padding}""#));
        }
        if self.wanted.api == Api::Chat {
            let choices = concat!(
                r#"[{"index":0,"delta":{"role":"assistant","content":""},"#,
                r#""logprobs":null,"finish_reason":null}]"#,
            );
            self.fixed_chunk(out, choices);
        }
    }

    fn chunk(&mut self, tokens: Range<usize>, text: &[u8], finishes: bool, out: &mut Vec<u8>) {
        let (before_text, after_text) = self.around_text(tokens.start);
        self.event(out, |out| {
            out.put(&self.opening).put(r#"[{"index":0,"#);
            out.put(before_text).extend_from_slice(text);
            out.put(after_text)
                .put(r#","logprobs":null,"finish_reason":"#);
            if finishes && !self.faults.no_finish_reason {
                out.put("\"").put(self.finish_reason()).put("\"");
            } else {
                out.put("null");
            }
            if self.wanted.token_ids && !tokens.is_empty() {
                token_ids(tokens.clone(), out);
            }
            if self.wanted.running_usage {
                self.close_choice_with_usage(tokens.end, None, out);
            } else if self.wanted.final_usage && self.faults.chunk_usage {
                self.close_choice_with_usage(tokens.len(), None, out);
            } else {
                out.put("}]");
            }
            out.put("}");
        });
    }

    fn ending(&mut self, cached_tokens: usize, out: &mut Vec<u8>) {
        let is_cut = self.faults.cut.is_some();
        if self.faults.stream_error.is_some() {
            let error = json!({"error": {"message": STREAM_ERROR, "code": 500}});
            self.event(out, |out| _ = out.put(&error.to_string()));
        } else if self.wanted.final_usage && !is_cut {
            self.event(out, |out| {
                out.put(&self.opening);
                let cached_tokens = Some(cached_tokens);
                if self.faults.usage_in_choice {
                    out.put(r#"[{"index":0,"delta":{}"#);
                    self.close_choice_with_usage(self.wanted.length, cached_tokens, out);
                } else {
                    self.usage(self.wanted.length, cached_tokens, out.put("[]"));
                }
                out.put("}");
            });
        }
        if self.faults.empty_chunks {
            self.fixed_chunk(out, r#"[],"usage":null"#);
        }
        if !self.faults.no_done && !is_cut {
            self.event(out, |out| _ = out.put("[DONE]"));
        }
    }

    fn whole(&self, text: &str, cached_tokens: usize) -> Vec<u8> {
        let mut choice = json!({"index": 0, "finish_reason": self.finish_reason()});
        if self.wanted.api == Api::Chat {
            choice["message"] = json!({"role": "assistant", "content": text});
        } else {
            choice["text"] = json!(text);
        }
        let mut body = self.opening.replace(".chunk", "").into_bytes();
        body.put(&json!([choice]).to_string());
        self.usage(self.wanted.length, Some(cached_tokens), &mut body);
        body.put("}");
        body
    }
}

impl Chunks {
    fn finish_reason(&self) -> &'static str {
        match self.wanted.is_at_the_limit {
            true => "length",
            false => "stop",
        }
    }

    /// The JSON before and after the text of the chunk that starts at this token.
    fn around_text(&self, token: usize) -> (&'static str, &'static str) {
        let is_within = |count: Option<usize>| count.is_some_and(|count| token < count);
        if self.wanted.api != Api::Chat {
            (r#""text":""#, r#"""#)
        } else if self.faults.tool_calls {
            (
                r#""delta":{"tool_calls":[{"index":0,"function":{"arguments":""#,
                r#""}}]}"#,
            )
        } else if is_within(self.faults.reasoning) {
            (r#""delta":{"reasoning":""#, r#""}"#)
        } else if is_within(self.faults.reasoning_content) {
            (r#""delta":{"reasoning_content":""#, r#""}"#)
        } else if is_within(self.faults.reasoning_details) {
            (
                r#""delta":{"reasoning_details":[{"type":"reasoning.text","index":0,"text":""#,
                r#""}]}"#,
            )
        } else {
            (r#""delta":{"content":""#, r#""}"#)
        }
    }

    fn close_choice_with_usage(
        &self,
        generated: usize,
        cached_tokens: Option<usize>,
        out: &mut Vec<u8>,
    ) {
        if self.faults.usage_in_choice {
            self.usage(generated, cached_tokens, out);
            out.put("}]");
        } else {
            self.usage(generated, cached_tokens, out.put("}]"));
        }
    }

    /// `cached_tokens` is given in the final usage, which alone has the details.
    fn usage(&self, generated: usize, cached_tokens: Option<usize>, out: &mut Vec<u8>) {
        let prompt = self.wanted.prompt_tokens;
        out.put(r#","usage":{"prompt_tokens":"#).number(prompt);
        out.put(r#","total_tokens":"#).number(prompt + generated);
        out.put(r#","completion_tokens":"#).number(generated);
        match cached_tokens {
            Some(cached) if self.faults.cache_hit_tokens => {
                out.put(r#","prompt_cache_hit_tokens":"#).number(cached);
                out.put(r#","prompt_cache_miss_tokens":"#)
                    .number(prompt - cached);
            }
            Some(cached) => {
                out.put(r#","prompt_tokens_details":{"cached_tokens":"#);
                out.number(cached).put("}");
            }
            None => {}
        }
        if cached_tokens.is_some() && self.faults.reasoning_tokens {
            out.put(r#","completion_tokens_details":{"reasoning_tokens":"#);
            out.number(self.faults.thinking_among(generated)).put("}");
        }
        out.put("}");
    }

    /// `rest` is the chunk's choices, and any fields after them.
    fn fixed_chunk(&self, out: &mut Vec<u8>, rest: &str) {
        self.event(out, |out| _ = out.put(&self.opening).put(rest).put("}"));
    }

    fn event(&self, out: &mut Vec<u8>, write_data: impl FnOnce(&mut Vec<u8>)) {
        self.faults.event("", out, write_data);
    }
}

fn token_ids(tokens: Range<usize>, out: &mut Vec<u8>) {
    out.put(r#","token_ids":["#);
    for token in tokens {
        out.number(FIRST_TOKEN_ID + token % TOKEN_IDS).put(",");
    }
    out.pop();
    out.put("]");
}
