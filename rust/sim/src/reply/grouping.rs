//! Which tokens share a chunk, where the engine or a gateway holds some back.

use std::ops::Range;

use crate::faults::Faults;

pub struct Grouping {
    /// The engine's least tokens in a chunk.
    interval: usize,
    /// How many of the engine's chunks a gateway under load makes one of.
    join: usize,
    /// The tokens before this one have been released, or are never streamed.
    released: usize,
    /// The same for the engine alone: the gateway holds the chunks between the two.
    left_the_engine: usize,
    held_chunks: usize,
    has_begun: bool,
}

impl Grouping {
    pub fn new(faults: &Faults) -> Self {
        let hidden = faults.wire.hidden_reasoning.unwrap_or(0);
        Self {
            interval: faults.engine.stream_interval.unwrap_or(1).max(1),
            join: faults.gateway.join.unwrap_or(1),
            released: hidden,
            left_the_engine: hidden,
            held_chunks: 0,
            has_begun: false,
        }
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun
    }

    /// Whether all that `release` returns is one chunk, however many steps made it.
    pub fn joins_steps(&self) -> bool {
        self.interval > 1 || self.join > 1
    }

    /// The tokens to send, now that there are `generated`. The first and the last never wait.
    pub fn release(
        &mut self,
        generated: usize,
        is_last: bool,
        under_load: bool,
    ) -> Option<Range<usize>> {
        let interval = if self.has_begun { self.interval } else { 1 };
        if generated < self.left_the_engine + interval && !is_last {
            return None;
        }
        self.left_the_engine = generated;
        self.held_chunks += 1;
        if self.has_begun && under_load && self.held_chunks < self.join && !is_last {
            return None;
        }
        self.held_chunks = 0;
        self.has_begun = true;
        Some(std::mem::replace(&mut self.released, generated).min(generated)..generated)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chunk_sizes(faults: &str, under_load: bool) -> Vec<usize> {
        let mut grouping = Grouping::new(&serde_json::from_str(faults).unwrap());
        let chunks = (1..=10).filter_map(|count| grouping.release(count, count == 10, under_load));
        chunks.map(|tokens| tokens.len()).collect()
    }

    #[test]
    fn a_gateway_joins_chunks_only_under_load() {
        let faults = r#"{"gateway": {"join": 4}}"#;
        assert_eq!(chunk_sizes(faults, false), [1; 10]);
        assert_eq!(chunk_sizes(faults, true), [1, 4, 4, 1]);
    }

    #[test]
    fn hidden_tokens_are_in_no_chunk() {
        let faults = r#"{"wire": {"hidden-reasoning": 3}, "engine": {"stream-interval": 4}}"#;
        assert_eq!(chunk_sizes(faults, false), [1, 4, 2]);
        assert_eq!(
            chunk_sizes(r#"{"wire": {"hidden-reasoning": 99}}"#, false),
            [0]
        );
    }
}
