//! One reply as it goes on the wire, with whatever faults it was dealt.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::rc::Rc;

use llmload_core::clock::now_ns;
use serde_json::json;

use crate::connection::Client;
use crate::engine::Engine;
use crate::faults::Faults;

const WORDS: [&str; 32] = [
    " the", " river", " ran", " past", " old", " stone", " walls", " and", " under", " a",
    " bridge", " where", " people", " met", " to", " trade", " news", " of", " distant", " towns",
    " while", " boats", " came", " in", " with", " salt", " fish", " timber", " every", " spring",
    " morning", " again",
];
const BACKED_UP_BYTES: usize = 1 << 20;

pub struct Wanted {
    pub chat: bool,
    pub stream: bool,
    pub final_usage: bool,
    pub running_usage: bool,
    pub token_ids: bool,
    pub prompt_tokens: usize,
    pub length: usize,
    pub finish_reason: &'static str,
}

pub struct Stream {
    client: Rc<Client>,
    id: String,
    /// What every chunk starts with, up to its choices.
    opening: String,
    wanted: Wanted,
    faults: Faults,
    random: fastrand::Rng,
    /// Bytes held back: by the `buffer` fault, or the text of a reply that is not streamed.
    held: Vec<u8>,
    /// Scratch space for one chunk's text.
    text: Vec<u8>,
    log: Option<SendLog>,
}

struct SendLog {
    file: Rc<File>,
    received_ns: i64,
    sent_ns: Vec<i64>,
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

impl Stream {
    pub fn open(
        engine: &Engine,
        client: Rc<Client>,
        number: u64,
        received_ns: i64,
        wanted: Wanted,
        faults: Faults,
    ) -> Self {
        let (kind, object) = if wanted.chat {
            ("chatcmpl", "chat.completion.chunk")
        } else {
            ("cmpl", "text_completion")
        };
        let id = format!("{kind}-{number:016x}");
        let (created, model) = (received_ns / 1_000_000_000, json!(engine.config.model));
        let opening = format!(
            r#"{{"id":"{id}","object":"{object}","created":{created},"model":{model},"choices":"#
        );
        let log = engine.send_log.clone().map(|file| SendLog {
            file,
            received_ns,
            sent_ns: Vec::new(),
        });
        let random = fastrand::Rng::with_seed(number);
        let stream = Self {
            client,
            id,
            opening,
            wanted,
            faults,
            random,
            held: Vec::new(),
            text: Vec::new(),
            log,
        };
        stream.client.streaming.set(true);
        if stream.wanted.stream {
            let content_type = if stream.faults.text_plain {
                "text/plain"
            } else {
                "text/event-stream"
            };
            let mut out = Vec::new();
            out.put("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\ncontent-type: ")
                .put(content_type)
                .put("\r\n\r\n");
            if stream.faults.early_role {
                stream.role(&mut out);
            }
            stream.ping(&mut out);
            stream.queue(&out);
            stream.client.flush();
        }
        stream
    }

    pub fn is_abandoned(&self) -> bool {
        self.client.gone.get()
    }

    pub fn is_backed_up(&self) -> bool {
        !self.is_abandoned() && self.client.link.borrow().unsent() > BACKED_UP_BYTES
    }

    /// Sends the tokens numbered `tokens`, `per_chunk` to a chunk. `out` is scratch space.
    pub fn send(
        &mut self,
        tokens: Range<usize>,
        cached_tokens: usize,
        per_chunk: usize,
        out: &mut Vec<u8>,
    ) {
        let cached_tokens = if self.faults.always_cached {
            self.wanted.prompt_tokens - 1
        } else {
            cached_tokens
        };
        if self.faults.hang.is_some_and(|after| tokens.end > after) || self.is_abandoned() {
            return;
        }
        let last = tokens.end == self.wanted.length;
        out.clear();
        out.append(&mut self.held);
        if !self.wanted.stream {
            self.words(tokens.len(), out);
            return if last {
                self.send_whole(out, cached_tokens)
            } else {
                self.held.append(out)
            };
        }
        if tokens.start == 0 && !self.faults.early_role {
            self.role(out);
        }
        let mut chunks = 0;
        for start in tokens.clone().step_by(per_chunk) {
            chunks += usize::from(self.chunk(start..tokens.end.min(start + per_chunk), out));
        }
        if last {
            self.ending(cached_tokens, out);
        } else if self
            .faults
            .buffer
            .is_some_and(|size| tokens.start / size.max(1) == tokens.end / size.max(1))
        {
            return self.held.append(out);
        }
        self.queue(out);
        if let Some(log) = &mut self.log {
            // Room is made first, so that nothing slow lies between the time and the write.
            log.sent_ns.reserve(chunks + 1);
            log.sent_ns.resize(log.sent_ns.len() + chunks, now_ns());
        }
        self.client.streaming.set(!last);
        self.client.flush();
    }

    fn queue(&self, bytes: &[u8]) {
        // A broken link shows when the connection's task next uses it.
        let _ = self.client.link.borrow_mut().queue(bytes);
    }

    fn words(&mut self, count: usize, out: &mut Vec<u8>) {
        for _ in 0..count {
            out.put(
                WORDS[if self.faults.looping {
                    1
                } else {
                    self.random.usize(..WORDS.len())
                }],
            );
        }
    }

    fn send_whole(&self, text: &[u8], cached_tokens: usize) {
        let (text, mut body) = (
            String::from_utf8_lossy(text),
            self.opening.replace(".chunk", "").into_bytes(),
        );
        let mut choice = match self.wanted.chat {
            true => json!({"index": 0, "message": {"role": "assistant", "content": text}}),
            false => json!({"index": 0, "text": text}),
        };
        choice["finish_reason"] = self.wanted.finish_reason.into();
        body.put(&json!([choice]).to_string());
        self.usage(self.wanted.length, Some(cached_tokens), &mut body);
        body.put("}");
        let head = format!(
            "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        self.queue(&[head.as_bytes(), &body].concat());
        self.client.streaming.set(false);
        self.client.flush();
    }

    /// Writes one HTTP chunk that holds one line and the blank line after it.
    fn frame(&self, out: &mut Vec<u8>, line: impl FnOnce(&mut Vec<u8>)) {
        const SIZE: &str = "0000000\r\n";
        let start = out.len();
        line(out.put(SIZE));
        out.put(match self.faults {
            Faults { crlf: true, .. } => "\r\n\r\n",
            Faults { cr: true, .. } => "\r\r",
            _ => "\n\n",
        });
        let size = out.len() - start - SIZE.len();
        for (place, digit) in out[start..start + 7].iter_mut().rev().enumerate() {
            *digit = b"0123456789abcdef"[size >> (4 * place) & 15];
        }
        out.put("\r\n");
    }

    fn event(&self, out: &mut Vec<u8>, data: impl FnOnce(&mut Vec<u8>)) {
        self.frame(out, |out| {
            data(out.put(if self.faults.no_space {
                "data:"
            } else {
                "data: "
            }))
        });
    }

    fn plain_event(&self, out: &mut Vec<u8>, parts: &[&str]) {
        self.event(out, |out| parts.iter().for_each(|part| _ = out.put(part)));
    }

    fn ping(&self, out: &mut Vec<u8>) {
        if self.faults.pings {
            self.frame(out, |out| _ = out.put(": ping"));
        }
    }

    fn role(&self, out: &mut Vec<u8>) {
        if self.faults.empty_chunks {
            self.plain_event(out, &[&self.opening, r#"null,"usage":null}"#]);
            self.plain_event(
                out,
                &[
                    &self.opening,
                    r#"[{"index":0,"delta":{"content":null}}],"usage":null}"#,
                ],
            );
        }
        if let Some(bytes) = self.faults.long_line {
            self.plain_event(
                out,
                &[
                    &self.opening,
                    r#"[],"padding":""#,
                    &"x".repeat(bytes),
                    r#""}"#,
                ],
            );
        }
        if self.wanted.chat {
            let role = r#"[{"index":0,"delta":{"role":"assistant","content":""},"logprobs":null,"finish_reason":null}]}"#;
            self.plain_event(out, &[&self.opening, role]);
        }
    }

    /// Returns whether the chunk was sent.
    fn chunk(&mut self, tokens: Range<usize>, out: &mut Vec<u8>) -> bool {
        let Self { wanted, faults, .. } = &*self;
        let past = |count: Option<usize>| count.is_some_and(|count| tokens.start >= count);
        let within = |count: Option<usize>| count.is_some_and(|count| tokens.start < count);
        let fails = faults.stream_error.or(faults.cut);
        let finishes = tokens.end == wanted.length && fails.is_none();
        let swallowed = wanted.chat && past(faults.parser);
        if past(fails) || (!finishes && (past(faults.silent) || (swallowed && !wanted.token_ids))) {
            return false;
        }
        let (before, after) = match () {
            () if !wanted.chat => (r#""text":""#, r#"""#),
            () if faults.tool_calls => (
                r#""delta":{"tool_calls":[{"index":0,"function":{"arguments":""#,
                r#""}}]}"#,
            ),
            () if within(faults.reasoning) => (r#""delta":{"reasoning":""#, r#""}"#),
            () if within(faults.reasoning_content) => {
                (r#""delta":{"reasoning_content":""#, r#""}"#)
            }
            () => (r#""delta":{"content":""#, r#""}"#),
        };
        let mut text = std::mem::take(&mut self.text);
        self.words(if swallowed { 0 } else { tokens.len() }, &mut text);
        self.ping(out);
        self.event(out, |out| {
            out.put(&self.opening)
                .put(r#"[{"index":0,"#)
                .put(before)
                .extend_from_slice(&text);
            out.put(after).put(r#","logprobs":null,"finish_reason":"#);
            if finishes {
                out.put("\"").put(self.wanted.finish_reason).put("\"")
            } else {
                out.put("null")
            };
            if self.wanted.token_ids {
                out.put(r#","token_ids":["#);
                tokens
                    .clone()
                    .for_each(|token| _ = out.number(1000 + token % 9000).put(","));
                out.pop();
                out.put("]");
            }
            out.put("}]");
            if self.wanted.running_usage {
                self.usage(tokens.end, None, out);
            }
            out.put("}");
        });
        text.clear();
        self.text = text;
        true
    }

    fn usage(&self, generated: usize, cached_tokens: Option<usize>, out: &mut Vec<u8>) {
        let prompt = self.wanted.prompt_tokens;
        out.put(r#","usage":{"prompt_tokens":"#)
            .number(prompt)
            .put(r#","total_tokens":"#)
            .number(prompt + generated);
        out.put(r#","completion_tokens":"#).number(generated);
        if let Some(cached) = cached_tokens {
            out.put(r#","prompt_tokens_details":{"cached_tokens":"#)
                .number(cached)
                .put("}");
        }
        out.put("}");
    }

    fn ending(&self, cached_tokens: usize, out: &mut Vec<u8>) {
        if self.faults.stream_error.is_some() {
            self.plain_event(
                out,
                &[r#"{"error":{"message":"simulated failure in the stream","code":500}}"#],
            );
        } else if self.wanted.final_usage && self.faults.cut.is_none() {
            self.event(out, |out| {
                self.usage(
                    self.wanted.length,
                    Some(cached_tokens),
                    out.put(&self.opening).put("[]"),
                );
                out.put("}");
            });
        }
        if self.faults.empty_chunks {
            self.plain_event(out, &[&self.opening, r#"[],"usage":null}"#]);
        }
        if !self.faults.no_done && self.faults.cut.is_none() {
            self.plain_event(out, &["[DONE]"]);
        }
        out.put("0\r\n\r\n");
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(SendLog {
            file,
            received_ns,
            sent_ns,
        }) = &self.log
        {
            let times = serde_json::to_string(sent_ns).unwrap_or_default();
            let line = format!(
                "{{\"id\":\"{}\",\"received_ns\":{received_ns},\"sent_ns\":{times}}}\n",
                self.id
            );
            // A full disk costs the log its line, and the clients nothing.
            let _ = (&**file).write_all(line.as_bytes());
        }
    }
}
