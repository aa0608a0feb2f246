//! The bytes of each reply. A stream's events have the fields and the size of vLLM's.

use crate::chunked::chunk;
use crate::request::{Api, Completion};
use crate::typed;

const MODEL: &str = "minimal";
const CONTEXT_LIMIT: u64 = 1 << 20;
const STREAM_HEAD: &str = "HTTP/1.1 200 OK\r\n\
    content-type: text/event-stream\r\n\
    transfer-encoding: chunked\r\n\r\n";
const CHAT_TOKEN: &str =
    r#"{"index":0,"delta":{"content":" the"},"logprobs":null,"finish_reason":"#;
const TEXT_TOKEN: &str = r#"{"index":0,"text":" the","logprobs":null,"finish_reason":"#;

pub fn json(out: &mut Vec<u8>, status: &str, body: &str) {
    let length = body.len();
    let headers = format!("content-type: application/json\r\ncontent-length: {length}");
    out.extend(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").bytes());
}

pub fn models() -> String {
    let card = format!(r#"{{"id":"{MODEL}","object":"model","max_model_len":{CONTEXT_LIMIT}}}"#);
    format!(r#"{{"object":"list","data":[{card}]}}"#)
}

/// Always one token: only probes are not streamed.
pub fn unstreamed(asked: &Completion) -> String {
    let text = r#""text":" the","message":{"role":"assistant","content":" the"}"#;
    let choice = format!(r#"{{"index":0,{text},"finish_reason":"length"}}"#);
    let (prompt, total) = (asked.prompt_tokens, asked.prompt_tokens + 1);
    let usage = format!(r#""prompt_tokens":{prompt},"completion_tokens":1,"total_tokens":{total}"#);
    format!(r#"{{"id":"probe","choices":[{choice}],"usage":{{{usage}}}}}"#)
}

pub struct Stream {
    asked: Completion,
    /// Each event's text up to its choices.
    opening: String,
    id: String,
    sent: u64,
}

impl Stream {
    pub fn start(out: &mut Vec<u8>, id: u64, asked: Completion) -> Self {
        out.extend_from_slice(STREAM_HEAD.as_bytes());
        let object = if asked.api == Api::Chat {
            "chat.completion.chunk"
        } else {
            "text_completion"
        };
        let names = format!(r#""id":"chatcmpl-{id:016}","object":"{object}""#);
        let opening =
            format!(r#"data: {{{names},"created":1700000000,"model":"{MODEL}","choices":["#);
        Self {
            asked,
            opening,
            id: format!("msg_{id:016}"),
            sent: 0,
        }
    }

    pub fn has_begun(&self) -> bool {
        self.sent > 0
    }

    pub fn has_ended(&self) -> bool {
        self.sent == self.asked.reply_tokens
    }

    /// Adds up to `most` tokens, and returns how many. The first and the last go alone, so that
    /// even a short reply comes in several writes, as an engine's does.
    pub fn advance(&mut self, out: &mut Vec<u8>, most: u64) -> u64 {
        let before_last = self.asked.reply_tokens - self.sent - 1;
        let tokens = if self.has_begun() {
            before_last.clamp(1, most)
        } else {
            1
        };
        match self.asked.api {
            Api::Responses if !self.has_begun() => typed::open_response(out, &self.id),
            Api::Messages if !self.has_begun() => typed::open_message(out, &self.id, &self.asked),
            _ => {}
        }
        let start = out.len();
        self.token(out);
        let first_event = start..out.len();
        for _ in 1..tokens {
            if self.asked.running_usage || self.asked.api == Api::Responses {
                self.token(out);
            } else {
                out.extend_from_within(first_event.clone());
                self.sent += 1;
            }
        }
        if self.has_ended() {
            match self.asked.api {
                Api::Responses => typed::close_response(out, &self.id, &self.asked),
                Api::Messages => typed::close_message(out, &self.asked),
                Api::Chat | Api::Completions => {
                    self.event(out, ["", ""], true);
                    chunk(out, &["data: [DONE]\n\n"]);
                }
            }
            chunk(out, &[]);
        }
        tokens
    }

    fn token(&mut self, out: &mut Vec<u8>) {
        self.sent += 1;
        let token = match self.asked.api {
            Api::Chat => CHAT_TOKEN,
            Api::Completions => TEXT_TOKEN,
            Api::Responses => return typed::response_token(out, &self.id, self.sent),
            Api::Messages => return typed::message_token(out),
        };
        let finish_reason = if self.has_ended() {
            r#""length"}"#
        } else {
            "null}"
        };
        self.event(out, [token, finish_reason], self.asked.running_usage);
    }

    fn event(&self, out: &mut Vec<u8>, choice: [&str; 2], with_usage: bool) {
        if !with_usage {
            return chunk(out, &[&self.opening, choice[0], choice[1], "]}\n\n"]);
        }
        let [mut prompt, mut total, mut completion] = [itoa::Buffer::new(); 3];
        let parts = [
            &self.opening,
            choice[0],
            choice[1],
            r#"],"usage":{"prompt_tokens":"#,
            prompt.format(self.asked.prompt_tokens),
            r#","total_tokens":"#,
            total.format(self.asked.prompt_tokens + self.sent),
            r#","completion_tokens":"#,
            completion.format(self.sent),
            "}}\n\n",
        ];
        chunk(out, &parts);
    }
}
