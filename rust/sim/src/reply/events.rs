//! A reply's bytes: its head, its JSON and their framing. They are written by hand, for speed.

use std::ops::Range;

use serde_json::json;

use crate::faults::wire::Wire;

/// An HTTP chunk's size is filled in after its data is written, so it has a fixed width.
const SIZE_LINE: &str = "0000000\r\n";
const SIZE_DIGITS: usize = 7;
const FIRST_TOKEN_ID: usize = 1000;
const TOKEN_IDS: usize = 9000;

#[derive(Clone, Copy)]
pub struct Wanted {
    pub chat: bool,
    pub streamed: bool,
    pub final_usage: bool,
    pub running_usage: bool,
    pub token_ids: bool,
    pub prompt_tokens: usize,
    pub length: usize,
    pub finish_reason: &'static str,
}

impl Wanted {
    pub fn reply_id(&self, number: u64) -> String {
        let prefix = if self.chat { "chatcmpl" } else { "cmpl" };
        format!("{prefix}-{number:016x}")
    }
}

pub struct Events {
    pub wanted: Wanted,
    pub faults: Wire,
    /// What every chunk starts with, up to its choices.
    opening: String,
}

trait Put {
    fn put(&mut self, text: &str) -> &mut Self;
    fn number(&mut self, number: usize) -> &mut Self;
}

impl Put for Vec<u8> {
    #[inline]
    fn put(&mut self, text: &str) -> &mut Self {
        self.extend_from_slice(text.as_bytes());
        self
    }

    fn number(&mut self, number: usize) -> &mut Self {
        self.put(itoa::Buffer::new().format(number))
    }
}

impl Events {
    pub fn new(id: &str, model: &str, received_ns: i64, wanted: Wanted, faults: Wire) -> Self {
        let object = if wanted.chat {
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

    /// All that is sent before the first token is made.
    pub fn head(&self) -> Vec<u8> {
        let content_type = if self.faults.text_plain {
            "text/plain"
        } else {
            "text/event-stream"
        };
        let mut out = Vec::new();
        out.put("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n");
        out.put("content-type: ").put(content_type).put("\r\n\r\n");
        if self.faults.early_role {
            self.role(&mut out);
        }
        self.ping(&mut out);
        out
    }

    pub fn role(&self, out: &mut Vec<u8>) {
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
        if self.wanted.chat {
            let choices = concat!(
                r#"[{"index":0,"delta":{"role":"assistant","content":""},"#,
                r#""logprobs":null,"finish_reason":null}]"#,
            );
            self.fixed_chunk(out, choices);
        }
    }

    pub fn chunk(&self, tokens: Range<usize>, text: &[u8], finishes: bool, out: &mut Vec<u8>) {
        let (before_text, after_text) = self.around_text(tokens.start);
        self.ping(out);
        self.event(out, |out| {
            out.put(&self.opening).put(r#"[{"index":0,"#);
            out.put(before_text).extend_from_slice(text);
            out.put(after_text)
                .put(r#","logprobs":null,"finish_reason":"#);
            if finishes && !self.faults.no_finish_reason {
                out.put("\"").put(self.wanted.finish_reason).put("\"");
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

    pub fn ending(&self, cached_tokens: usize, out: &mut Vec<u8>) {
        let is_cut = self.faults.cut.is_some();
        if self.faults.stream_error.is_some() {
            let error = r#"{"error":{"message":"simulated failure in the stream","code":500}}"#;
            self.event(out, |out| _ = out.put(error));
        } else if self.wanted.final_usage && !is_cut {
            self.event(out, |out| {
                out.put(&self.opening);
                let cached_tokens = Some(self.told_cached(cached_tokens));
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
        out.put("0\r\n\r\n");
    }

    /// For a reply that is not streamed.
    pub fn whole_response(&self, text: &[u8], cached_tokens: usize) -> Vec<u8> {
        let text = String::from_utf8_lossy(text);
        let mut choice = json!({"index": 0, "finish_reason": self.wanted.finish_reason});
        if self.wanted.chat {
            choice["message"] = json!({"role": "assistant", "content": text});
        } else {
            choice["text"] = json!(text);
        }
        let mut body = self.opening.replace(".chunk", "").into_bytes();
        body.put(&json!([choice]).to_string());
        self.usage(
            self.wanted.length,
            Some(self.told_cached(cached_tokens)),
            &mut body,
        );
        body.put("}");
        let mut response = Vec::new();
        response.put("HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n");
        response
            .put("content-length: ")
            .number(body.len())
            .put("\r\n\r\n");
        response.append(&mut body);
        response
    }

    /// The JSON before and after the text of the chunk that starts at this token.
    fn around_text(&self, token: usize) -> (&'static str, &'static str) {
        let is_within = |count: Option<usize>| count.is_some_and(|count| token < count);
        if !self.wanted.chat {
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

    fn told_cached(&self, cached_tokens: usize) -> usize {
        if self.faults.always_cached {
            self.wanted.prompt_tokens - 1
        } else {
            cached_tokens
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

    fn ping(&self, out: &mut Vec<u8>) {
        if self.faults.pings {
            self.frame(out, |out| _ = out.put(": ping"));
        }
    }

    fn event(&self, out: &mut Vec<u8>, write_data: impl FnOnce(&mut Vec<u8>)) {
        let field = if self.faults.no_space {
            "data:"
        } else {
            "data: "
        };
        self.frame(out, |out| write_data(out.put(field)));
    }

    /// Writes one HTTP chunk that holds one line and the blank line after it.
    fn frame(&self, out: &mut Vec<u8>, write_line: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        write_line(out.put(SIZE_LINE));
        out.put(match self.faults {
            Wire { crlf: true, .. } => "\r\n\r\n",
            Wire { cr: true, .. } => "\r\r",
            _ => "\n\n",
        });
        let mut size = out.len() - start - SIZE_LINE.len();
        for digit in out[start..start + SIZE_DIGITS].iter_mut().rev() {
            *digit = b"0123456789abcdef"[size % 16];
            size /= 16;
        }
        out.put("\r\n");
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
