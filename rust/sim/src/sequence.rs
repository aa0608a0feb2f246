//! One request inside the engine, and the KV blocks that it holds.

use crate::kv::KvCache;
use crate::speculation::Gain;

pub struct Sequence<T> {
    pub owner: T,
    pub prompt_tokens: usize,
    pub max_tokens: usize,
    pub generated: usize,
    pub cached_tokens: usize,
    pub ready_ns: i64,
    /// Tokens to compute before it decodes: its prompt, and after an eviction its output too.
    pub to_prefill: usize,
    /// What it gains when the planned step ends.
    pub gain: Gain,
    /// Its text repeats, so every drafted token is accepted.
    pub loops: bool,
    hashes: Vec<u64>,
    shared_blocks: usize,
    private_blocks: usize,
    /// Under a sliding window: the blocks of its prompt that lie before `hashes`...
    passed_blocks: usize,
    /// ...and the most that it holds.
    most_blocks: usize,
}

impl<T> Sequence<T> {
    pub fn new(
        owner: T,
        prompt_tokens: usize,
        hashes: Vec<u64>,
        max_tokens: usize,
        ready_ns: i64,
    ) -> Self {
        Self {
            owner,
            prompt_tokens,
            max_tokens,
            generated: 0,
            cached_tokens: 0,
            ready_ns,
            to_prefill: 0,
            gain: Gain::default(),
            loops: false,
            hashes,
            shared_blocks: 0,
            private_blocks: 0,
            passed_blocks: 0,
            most_blocks: usize::MAX,
        }
    }

    pub fn length(&self) -> usize {
        self.prompt_tokens + self.generated
    }

    /// The last prompt token is always computed: the first output comes from it.
    fn reusable_blocks(&self, block_size: usize) -> usize {
        (self.prompt_tokens - 1) / block_size
    }

    /// Makes it hold only the end of its context. Call it before it starts.
    pub fn slide(&mut self, window_blocks: usize, block_size: usize) {
        self.hashes.truncate(self.reusable_blocks(block_size));
        self.passed_blocks = self.hashes.len().saturating_sub(window_blocks);
        self.hashes.drain(..self.passed_blocks);
        self.most_blocks = window_blocks + 1;
    }

    /// Takes its cached prefix, and room for the rest. Returns false if there is no room.
    pub fn start(&mut self, block_size: usize, kv: &mut KvCache) -> bool {
        let found = kv
            .cached_prefix(&self.hashes)
            .min(self.reusable_blocks(block_size));
        // A part of a window is of no use without what came before it.
        let is_usable = found > 0 && (self.passed_blocks == 0 || found == self.hashes.len());
        self.shared_blocks = if is_usable { found } else { 0 };
        kv.share(&self.hashes[..self.shared_blocks]);
        if !self.grow_by(1, block_size, kv) {
            self.release(kv);
            return false;
        }
        let cached_tokens = if is_usable {
            (self.passed_blocks + found) * block_size
        } else {
            0
        };
        self.to_prefill = self.length() - cached_tokens;
        if self.generated == 0 {
            self.cached_tokens = cached_tokens;
        }
        true
    }

    /// Returns false if there is no room.
    pub fn grow_by(&mut self, tokens: usize, block_size: usize, kv: &mut KvCache) -> bool {
        let needed = (self.length() + tokens)
            .div_ceil(block_size)
            .min(self.most_blocks);
        let missing = needed.saturating_sub(self.shared_blocks + self.private_blocks);
        if missing > 0 && !kv.allocate(missing) {
            return false;
        }
        self.private_blocks += missing;
        true
    }

    /// Offers the blocks of its prompt to others, once they are computed.
    pub fn share_prompt(&mut self, kv: &mut KvCache) {
        let computed = &self.hashes[self.shared_blocks..];
        kv.free(computed.len());
        kv.share(computed);
        self.private_blocks -= computed.len();
        self.shared_blocks += computed.len();
    }

    pub fn release(&mut self, kv: &mut KvCache) {
        kv.free(self.private_blocks);
        kv.unshare(&self.hashes[..self.shared_blocks]);
        self.private_blocks = 0;
        self.shared_blocks = 0;
    }
}
