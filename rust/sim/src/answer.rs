//! What a request can be answered with.

use std::time::Duration;

use serde_json::json;

const JSON: &str = "application/json";

pub enum Answer {
    Whole {
        status: u16,
        content_type: &'static str,
        body: String,
    },
    /// The engine sends it, as it makes the tokens.
    Generated,
    /// Nothing is sent, and the connection is closed after this long.
    Dropped(Duration),
    Endless {
        opening: &'static str,
    },
}

impl Answer {
    pub fn ok(content_type: &'static str, body: impl ToString) -> Self {
        Self::Whole {
            status: 200,
            content_type,
            body: body.to_string(),
        }
    }

    pub fn json(body: impl ToString) -> Self {
        Self::ok(JSON, body)
    }

    pub fn refusal(status: u16, message: impl Into<String>) -> Self {
        let body = json!({"error": {"message": message.into(), "code": status}});
        Self::Whole {
            status,
            content_type: JSON,
            body: body.to_string(),
        }
    }
}
