//! A reply's bytes, in whichever API it was asked for.

use std::ops::Range;

use crate::api::Api;
use crate::faults::wire::Wire;
use crate::reply::chunks::Chunks;
use crate::reply::framing::{BODY_END, Put, json_response};
use crate::reply::messages::Messages;
use crate::reply::responses::Responses;
use crate::reply::vectors::Vectors;
use crate::reply::wanted::{Form, Wanted};

pub struct Events {
    pub wanted: Wanted,
    pub faults: Wire,
    form: Box<dyn Form>,
}

impl Events {
    pub fn new(id: &str, model: &str, received_ns: i64, wanted: Wanted, faults: Wire) -> Self {
        let form: Box<dyn Form> = match wanted.api {
            Api::Chat | Api::Completions => {
                Box::new(Chunks::new(id, model, received_ns, wanted, faults))
            }
            Api::Responses => Box::new(Responses::new(id, model, wanted, faults)),
            Api::Messages => Box::new(Messages::new(id, model, wanted, faults)),
            Api::Embeddings => Box::new(Vectors::new(id, model, wanted, faults)),
        };
        Self {
            wanted,
            faults,
            form,
        }
    }

    /// All that is sent before the first token is made.
    pub fn head(&mut self) -> Vec<u8> {
        let mut out = Vec::new();
        self.faults.stream_head(&mut out);
        if self.faults.early_role {
            self.form.opening(None, &mut out);
        }
        self.ping(&mut out);
        out
    }

    pub fn opening(&mut self, cached_tokens: usize, out: &mut Vec<u8>) {
        self.form.opening(Some(self.told(cached_tokens)), out);
    }

    pub fn chunk(&mut self, tokens: Range<usize>, text: &[u8], finishes: bool, out: &mut Vec<u8>) {
        self.ping(out);
        self.form.chunk(tokens, text, finishes, out);
    }

    pub fn ending(&mut self, cached_tokens: usize, out: &mut Vec<u8>) {
        self.form.ending(self.told(cached_tokens), out);
        out.put(BODY_END);
    }

    /// For a reply that is not streamed.
    pub fn whole_response(&self, text: &[u8], cached_tokens: usize) -> Vec<u8> {
        let text = String::from_utf8_lossy(text);
        json_response(&self.form.whole(&text, self.told(cached_tokens)))
    }

    fn told(&self, cached_tokens: usize) -> usize {
        if self.faults.always_cached {
            self.wanted.prompt_tokens - 1
        } else {
            cached_tokens
        }
    }

    fn ping(&self, out: &mut Vec<u8>) {
        match (self.faults.pings, self.wanted.api) {
            (false, _) => {}
            (true, Api::Messages) => {
                let ping = |out: &mut Vec<u8>| _ = out.put(r#"{"type":"ping"}"#);
                self.faults.event("ping", out, ping);
            }
            (true, _) => self.faults.frame(out, |out| _ = out.put(": ping")),
        }
    }
}
