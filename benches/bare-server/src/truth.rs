//! What the server has sent, and when: the same yardstick for every client.

use std::time::{SystemTime, UNIX_EPOCH};

#[derive(Default)]
pub struct Truth {
    requests: u64,
    tokens: u64,
    /// Of the first and the last token, in seconds of the wall clock.
    first_at: f64,
    last_at: f64,
    open_streams: u64,
    peak_streams: u64,
}

impl Truth {
    pub fn stream_opened(&mut self) {
        self.open_streams += 1;
        if self.open_streams == 2 && self.peak_streams < 2 {
            // The load has begun. The lone requests before it were the client's probes.
            self.requests = 0;
            self.tokens = 0;
        }
        self.peak_streams = self.peak_streams.max(self.open_streams);
    }

    pub fn stream_closed(&mut self) {
        self.open_streams -= 1;
    }

    pub fn sent(&mut self, tokens: u64, starts_reply: bool) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        self.last_at = now.unwrap_or_default().as_secs_f64();
        if self.tokens == 0 {
            self.first_at = self.last_at;
        }
        self.tokens += tokens;
        self.requests += u64::from(starts_reply);
    }

    /// Counting then starts again.
    pub fn take_json(&mut self) -> String {
        let Self {
            requests,
            tokens,
            first_at,
            last_at,
            open_streams,
            peak_streams,
        } = *self;
        *self = Self {
            open_streams,
            ..Self::default()
        };
        let counts = format!(r#""requests":{requests},"tokens":{tokens}"#);
        let times = format!(r#""first_at":{first_at:.6},"last_at":{last_at:.6}"#);
        format!(r#"{{{counts},{times},"peak_streams":{peak_streams}}}"#)
    }
}
