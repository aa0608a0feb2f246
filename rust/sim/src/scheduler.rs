//! Continuous batching: which sequences run in a step, and who waits or is evicted. It reads no clock.

use std::collections::VecDeque;

use crate::config::Capacity;
use crate::kv::KvCache;
use crate::pace::Work;

pub struct Sequence<T> {
    pub owner: T,
    pub prompt_tokens: usize,
    pub max_tokens: usize,
    pub generated: usize,
    pub cached_tokens: usize,
    ready_ns: i64,
    hashes: Vec<u64>,
    shared_blocks: usize,
    private_blocks: usize,
    /// Tokens still to compute before it decodes: its prompt, and after an eviction its output too.
    to_prefill: usize,
    /// Tokens that it gains when the planned step ends.
    gains: usize,
}

impl<T> Sequence<T> {
    pub fn new(
        owner: T,
        prompt_tokens: usize,
        hashes: Vec<u64>,
        max_tokens: usize,
        ready_ns: i64,
    ) -> Self {
        let (generated, cached_tokens, shared_blocks, private_blocks, to_prefill, gains) =
            Default::default();
        Self {
            owner,
            prompt_tokens,
            max_tokens,
            generated,
            cached_tokens,
            ready_ns,
            hashes,
            shared_blocks,
            private_blocks,
            to_prefill,
            gains,
        }
    }

    fn length(&self) -> usize {
        self.prompt_tokens + self.generated
    }

    fn release(&mut self, kv: &mut KvCache) {
        kv.free(std::mem::take(&mut self.private_blocks));
        kv.unshare(&self.hashes[..std::mem::take(&mut self.shared_blocks)]);
    }

    fn grow_to(&mut self, tokens: usize, block_size: usize, kv: &mut KvCache) -> bool {
        let missing = tokens
            .div_ceil(block_size)
            .saturating_sub(self.shared_blocks + self.private_blocks);
        let granted = missing == 0 || kv.allocate(missing);
        self.private_blocks += if granted { missing } else { 0 };
        granted
    }
}

#[derive(Clone, Copy, Default)]
pub struct Counters {
    pub prompt_tokens: usize,
    pub cached_tokens: usize,
    pub generated_tokens: usize,
    pub decode_steps: usize,
    pub decoded_tokens: usize,
    pub preemptions: usize,
}

pub struct Scheduler<T> {
    capacity: Capacity,
    pub kv: KvCache,
    pub waiting: VecDeque<Sequence<T>>,
    pub running: Vec<Sequence<T>>,
    pub counters: Counters,
}

impl<T> Scheduler<T> {
    pub fn new(capacity: Capacity) -> Self {
        let kv = KvCache::new(capacity.kv_tokens / capacity.block_size);
        Self {
            capacity,
            kv,
            waiting: VecDeque::new(),
            running: Vec::new(),
            counters: Counters::default(),
        }
    }

    pub fn add(&mut self, sequence: Sequence<T>) {
        let place = self
            .waiting
            .partition_point(|other| other.ready_ns <= sequence.ready_ns);
        self.waiting.insert(place, sequence);
    }

    pub fn next_ready_ns(&self) -> Option<i64> {
        self.waiting.front().map(|sequence| sequence.ready_ns)
    }

    pub fn abort(&mut self, gone: impl Fn(&T) -> bool) {
        self.waiting.retain(|sequence| !gone(&sequence.owner));
        self.running
            .extract_if(.., |sequence| gone(&sequence.owner))
            .for_each(|mut s| s.release(&mut self.kv));
    }

    /// Plans the step that starts at `now_ns`. `steps` above 1 runs that many decode steps as one.
    pub fn plan(&mut self, now_ns: i64, steps: usize) -> Work {
        let mut work = Work::default();
        let mut index = 0;
        let preemptions = self.counters.preemptions;
        while index < self.running.len()
            || (preemptions == self.counters.preemptions && self.admit(now_ns, work))
        {
            let sequence = &mut self.running[index];
            if sequence.to_prefill > 0 {
                let tokens = sequence
                    .to_prefill
                    .min(self.capacity.batch_tokens - work.prefill_tokens);
                let position = sequence.length() - sequence.to_prefill;
                work.prefill_tokens += tokens;
                work.prefill_depth += tokens as f64 * (position as f64 + tokens as f64 / 2.0);
                sequence.to_prefill -= tokens;
                sequence.gains = usize::from(sequence.to_prefill == 0);
            } else {
                sequence.gains = (self.capacity.tokens_per_step * steps)
                    .min(sequence.max_tokens - sequence.generated);
                if !sequence.grow_to(
                    sequence.length() + sequence.gains,
                    self.capacity.block_size,
                    &mut self.kv,
                ) {
                    self.preempt_newest();
                    continue;
                }
                work.decoding += 1;
                work.context += sequence.length();
                self.counters.decode_steps += steps;
                self.counters.decoded_tokens += sequence.gains;
            }
            index += 1;
        }
        work
    }

    fn admit(&mut self, now_ns: i64, work: Work) -> bool {
        let Capacity {
            max_seqs,
            batch_tokens,
            block_size,
            ..
        } = self.capacity;
        let has_room = self.running.len() < max_seqs && work.prefill_tokens < batch_tokens;
        let Some(next) = self
            .waiting
            .front_mut()
            .filter(|next| has_room && next.ready_ns <= now_ns)
        else {
            return false;
        };
        // The last prompt token is always computed: the first output comes from it.
        next.shared_blocks = self
            .kv
            .cached_prefix(&next.hashes)
            .min((next.prompt_tokens - 1) / block_size);
        self.kv.share(&next.hashes[..next.shared_blocks]);
        if !next.grow_to(next.length() + 1, block_size, &mut self.kv) {
            next.release(&mut self.kv);
            return false;
        }
        next.to_prefill = next.length() - next.shared_blocks * block_size;
        if next.generated == 0 {
            next.cached_tokens = next.shared_blocks * block_size;
        }
        self.running.extend(self.waiting.pop_front());
        true
    }

    fn preempt_newest(&mut self) {
        let mut victim = self
            .running
            .pop()
            .expect("the sequence that needs room is running");
        victim.release(&mut self.kv);
        self.waiting.push_front(victim);
        self.counters.preemptions += 1;
    }

    /// Ends the planned step. `deliver` gets each sequence that gained tokens, and how many.
    pub fn finish_step(&mut self, mut deliver: impl FnMut(&mut Sequence<T>, usize)) {
        let Self {
            kv,
            counters,
            running,
            ..
        } = self;
        running.retain_mut(|sequence| {
            let gains = std::mem::take(&mut sequence.gains);
            if gains == 0 {
                return true;
            }
            let computed = &sequence.hashes[sequence.shared_blocks..];
            kv.free(computed.len());
            kv.share(computed);
            sequence.private_blocks -= computed.len();
            sequence.shared_blocks += computed.len();
            if sequence.generated == 0 {
                counters.prompt_tokens += sequence.prompt_tokens;
                counters.cached_tokens += sequence.cached_tokens;
            }
            sequence.generated += gains;
            counters.generated_tokens += gains;
            deliver(sequence, gains);
            let done = sequence.generated >= sequence.max_tokens;
            if done {
                sequence.release(kv);
            }
            !done
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tokenizer::block_hashes;

    fn scheduler(kv_tokens: usize, max_seqs: usize) -> Scheduler<u32> {
        let (block_size, prefix_cache, batch_tokens, tokens_per_step) = (16, true, 100, 1);
        Scheduler::new(Capacity {
            kv_tokens,
            block_size,
            max_seqs,
            prefix_cache,
            batch_tokens,
            tokens_per_step,
        })
    }

    fn add(scheduler: &mut Scheduler<u32>, word: u32, prompt_tokens: usize, max_tokens: usize) {
        let hashes = block_hashes(&vec![word; prompt_tokens], 16);
        scheduler.add(Sequence::new(word, prompt_tokens, hashes, max_tokens, 0));
    }

    fn run_out(scheduler: &mut Scheduler<u32>) -> Vec<Work> {
        let mut steps = Vec::new();
        while !(scheduler.running.is_empty() && scheduler.waiting.is_empty()) {
            steps.push(scheduler.plan(0, 1));
            scheduler.finish_step(|_, _| {});
            assert!(steps.len() < 10_000, "the scheduler makes no progress");
        }
        steps
    }

    #[test]
    fn a_long_prompt_is_computed_in_pieces_and_then_cached() {
        let mut scheduler = scheduler(1024, 8);
        let mut prefills = || {
            add(&mut scheduler, 1, 250, 1);
            run_out(&mut scheduler)
                .iter()
                .map(|work| work.prefill_tokens)
                .collect::<Vec<_>>()
        };
        assert_eq!(prefills(), [100, 100, 50]);
        assert_eq!(prefills(), [10]);
    }

    #[test]
    fn sequences_beyond_the_slots_wait() {
        let mut scheduler = scheduler(1024, 2);
        (0..5).for_each(|word| add(&mut scheduler, word, 10, 5));
        assert_eq!(
            run_out(&mut scheduler)
                .iter()
                .map(|work| work.decoding)
                .max(),
            Some(2)
        );
        assert_eq!(scheduler.counters.generated_tokens, 25);
    }

    #[test]
    fn a_full_cache_preempts_and_loses_nothing() {
        let mut scheduler = scheduler(256, 8);
        (0..3).for_each(|word| add(&mut scheduler, word, 40, 100));
        run_out(&mut scheduler);
        assert!(scheduler.counters.preemptions > 0);
        assert_eq!(scheduler.counters.generated_tokens, 300);
        assert_eq!(scheduler.kv.usage(), 0.0);
    }
}
