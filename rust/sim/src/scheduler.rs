//! Continuous batching: who runs in a step, and who waits or is evicted. It reads no clock.

use std::collections::VecDeque;

use crate::config::Capacity;
use crate::kv::KvCache;
use crate::pace::Work;
use crate::sequence::Sequence;
use crate::speculation::{Gain, Speculation};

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
    speculation: Speculation,
    random: fastrand::Rng,
    pub kv: KvCache,
    pub waiting: VecDeque<Sequence<T>>,
    pub running: Vec<Sequence<T>>,
    pub counters: Counters,
}

impl<T> Scheduler<T> {
    pub fn new(capacity: Capacity, speculation: Speculation, seed: u64) -> Self {
        let kv = KvCache::new(capacity.blocks());
        Self {
            capacity,
            speculation,
            // Turned, so that it does not repeat the draws of the noise.
            random: fastrand::Rng::with_seed(!seed),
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
        for mut sequence in self
            .running
            .extract_if(.., |sequence| gone(&sequence.owner))
        {
            sequence.release(&mut self.kv);
        }
    }

    /// Plans the step that starts at `now_ns`. `steps` above 1 runs that many decode steps as one.
    pub fn plan(&mut self, now_ns: i64, steps: usize) -> Work {
        let mut work = Work::default();
        let mut preempted = false;
        let mut index = 0;
        while index < self.running.len() || (!preempted && self.admit(now_ns, work)) {
            if self.plan_sequence(index, steps, &mut work) {
                index += 1;
            } else {
                self.preempt_newest();
                preempted = true;
            }
        }
        work
    }

    /// Adds a running sequence's part to `work`. Returns false if the cache has no room for it.
    fn plan_sequence(&mut self, index: usize, steps: usize, work: &mut Work) -> bool {
        let Capacity {
            batch_tokens,
            block_size,
            ..
        } = self.capacity;
        let chance = self.speculation.chance_among(self.running.len());
        let sequence = &mut self.running[index];
        if sequence.to_prefill > 0 {
            let tokens = sequence.to_prefill.min(batch_tokens - work.prefill_tokens);
            let first_position = sequence.length() - sequence.to_prefill;
            let mean_position = first_position as f64 + tokens as f64 / 2.0;
            work.prefill_tokens += tokens;
            work.prefill_depth += tokens as f64 * mean_position;
            sequence.to_prefill -= tokens;
            sequence.gain = Gain::certain(usize::from(sequence.to_prefill == 0));
            return true;
        }
        let tokens_left = sequence.max_tokens - sequence.generated;
        sequence.gain = if chance >= 1.0 || sequence.loops || steps > 1 {
            Gain::certain(tokens_left.min(self.speculation.tokens_per_step * steps))
        } else {
            self.speculation.gain(chance, tokens_left, &mut self.random)
        };
        if !sequence.grow_by(sequence.gain.tokens, block_size, &mut self.kv) {
            return false;
        }
        work.decoding += 1;
        work.context += sequence.length();
        self.counters.decode_steps += steps;
        self.counters.decoded_tokens += sequence.gain.tokens;
        true
    }

    fn admit(&mut self, now_ns: i64, work: Work) -> bool {
        let has_slot = self.running.len() < self.capacity.max_seqs;
        let has_budget = work.prefill_tokens < self.capacity.batch_tokens;
        let Some(next) = self.waiting.front_mut() else {
            return false;
        };
        let may_start = has_slot && has_budget && next.ready_ns <= now_ns;
        if !may_start || !next.start(self.capacity.block_size, &mut self.kv) {
            return false;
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
    pub fn finish_step(&mut self, mut deliver: impl FnMut(&mut Sequence<T>, Gain)) {
        let Self {
            kv,
            counters,
            running,
            ..
        } = self;
        running.retain_mut(|sequence| {
            let gain = std::mem::take(&mut sequence.gain);
            if gain.tokens == 0 {
                return true;
            }
            sequence.share_prompt(kv);
            if sequence.generated == 0 {
                counters.prompt_tokens += sequence.prompt_tokens;
                counters.cached_tokens += sequence.cached_tokens;
            }
            sequence.generated += gain.tokens;
            counters.generated_tokens += gain.tokens;
            deliver(sequence, gain);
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

    const BLOCK_SIZE: usize = 16;

    fn scheduler(kv_tokens: usize, max_seqs: usize) -> Scheduler<u32> {
        let capacity = Capacity {
            kv_tokens,
            block_size: BLOCK_SIZE,
            max_seqs,
            prefix_cache: true,
            batch_tokens: 100,
        };
        let speculation = Speculation {
            tokens_per_step: 1,
            acceptance: 1.0,
            acceptance_halves_at: 0.0,
        };
        Scheduler::new(capacity, speculation, 0)
    }

    fn add(scheduler: &mut Scheduler<u32>, word: u32, prompt_tokens: usize, max_tokens: usize) {
        let hashes = block_hashes("m", &vec![word; prompt_tokens], BLOCK_SIZE);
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
            let steps = run_out(&mut scheduler);
            steps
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
        let steps = run_out(&mut scheduler);
        assert_eq!(steps.iter().map(|work| work.decoding).max(), Some(2));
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
