//! KV blocks: private ones, and prompt blocks that are shared by hash and stay cached once idle.

use std::collections::{BTreeMap, HashMap};

#[derive(Default)]
struct Block {
    users: usize,
    /// The tick at which its last user left; 0 while it is in use.
    idle_since: u64,
}

#[derive(Default)]
pub struct KvCache {
    total: usize,
    private: usize,
    shared: HashMap<u64, Block>,
    /// The hashes of shared blocks that nobody uses, by their ticks.
    idle: BTreeMap<u64, u64>,
    ticks: u64,
}

impl KvCache {
    pub fn new(total: usize) -> Self {
        Self {
            total,
            ..Self::default()
        }
    }

    fn used(&self) -> usize {
        self.private + self.shared.len() - self.idle.len()
    }

    pub fn usage(&self) -> f64 {
        self.used() as f64 / self.total as f64
    }

    pub fn cached_prefix(&self, hashes: &[u64]) -> usize {
        hashes
            .iter()
            .take_while(|hash| self.shared.contains_key(hash))
            .count()
    }

    /// Takes private blocks, evicting cached ones to make room.
    pub fn allocate(&mut self, blocks: usize) -> bool {
        if self.used() + blocks > self.total {
            return false;
        }
        self.private += blocks;
        while self.private + self.shared.len() > self.total {
            let (_, hash) = self
                .idle
                .pop_first()
                .expect("blocks beyond those in use are idle");
            self.shared.remove(&hash);
        }
        true
    }

    pub fn free(&mut self, blocks: usize) {
        self.private -= blocks;
    }

    pub fn share(&mut self, hashes: &[u64]) {
        for &hash in hashes {
            let block = self.shared.entry(hash).or_default();
            block.users += 1;
            self.idle.remove(&block.idle_since);
            block.idle_since = 0;
        }
    }

    /// Last block first, so that a prompt is evicted from its end.
    pub fn unshare(&mut self, hashes: &[u64]) {
        for hash in hashes.iter().rev() {
            let block = self
                .shared
                .get_mut(hash)
                .expect("a block in use is never evicted");
            block.users -= 1;
            if block.users == 0 {
                self.ticks += 1;
                block.idle_since = self.ticks;
                self.idle.insert(self.ticks, *hash);
            }
        }
    }
}
