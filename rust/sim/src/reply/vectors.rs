//! A reply of embeddings. Every vector is the same one.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::json;

use crate::faults::wire::Wire;
use crate::reply::framing::Put;
use crate::reply::wanted::{Form, Wanted};

/// With as many digits as an engine writes.
const NUMBER: f64 = -0.012_345_678_918_063_64;

pub struct Vectors {
    wanted: Wanted,
    faults: Wire,
    /// The body, up to its first vector.
    opening: String,
}

impl Vectors {
    pub fn new(id: &str, model: &str, wanted: Wanted, faults: Wire) -> Self {
        let model = json!(model);
        Self {
            wanted,
            faults,
            opening: format!(r#"{{"id":"{id}","object":"list","model":{model},"data":["#),
        }
    }

    fn vector(&self) -> String {
        let dimensions = self.wanted.dimensions;
        if self.wanted.base64 {
            let bytes = (NUMBER as f32).to_le_bytes().repeat(dimensions);
            return format!(r#""{}""#, BASE64.encode(bytes));
        }
        format!("[{}{NUMBER}]", format!("{NUMBER},").repeat(dimensions - 1))
    }
}

impl Form for Vectors {
    fn whole(&self, _: &str, _: usize) -> Vec<u8> {
        let vector = self.vector();
        let vectors = self.wanted.vectors - usize::from(self.faults.lose_vector);
        let mut body = self.opening.clone().into_bytes();
        for index in 0..vectors {
            body.put(if index == 0 { "" } else { "," });
            body.put(r#"{"index":"#).number(index);
            body.put(r#","object":"embedding","embedding":"#);
            body.put(&vector).put("}");
        }
        body.put("]");
        if !self.faults.no_usage {
            let tokens = self.wanted.prompt_tokens;
            body.put(r#","usage":{"prompt_tokens":"#).number(tokens);
            body.put(r#","total_tokens":"#).number(tokens).put("}");
        }
        body.put("}");
        body
    }
}
