//! Assembles a request's body from its job's pieces, as slices of text that is held elsewhere.

use std::iter::successors;
use std::sync::Arc;

use crate::load::{Intent, Job, Piece, Turn};

/// Room for a short prompt's slices, so that the list need not grow.
const USUAL_SLICES: usize = 16;

/// A reply, as later turns need it.
pub struct Heard {
    /// JSON-escaped.
    pub text: Vec<u8>,
    /// How many fewer it had than were asked for.
    pub missing_tokens: i32,
}

/// One turn of a job, with the replies that came before it. A clone copies no text.
#[derive(Clone)]
pub struct Request {
    job: Arc<Job>,
    conversation: i64,
    /// One for each earlier turn.
    history: Vec<Arc<Heard>>,
}

impl Request {
    pub fn first_of(job: Arc<Job>, conversation: i64) -> Option<Self> {
        let has_turns = !job.turns.is_empty();
        has_turns.then_some(Self {
            job,
            conversation,
            history: Vec::new(),
        })
    }

    pub fn routing_key(&self) -> Option<i64> {
        let has_later_turns = self.job.turns.len() > 1;
        self.job
            .routing_key
            .or(has_later_turns.then_some(self.conversation))
    }

    /// Becomes the next turn. There must be one.
    pub fn advance(&mut self, reply: Heard) {
        self.history.push(Arc::new(reply));
    }

    /// The turn's own was written for replies of their full length.
    pub fn intent(&self) -> Intent {
        let meant = self.turn().intent;
        if self.history.iter().all(|reply| reply.missing_tokens == 0) {
            return meant;
        }
        let missing_in = |piece: &Piece| match piece {
            Piece::Reply(turn) => self.history[*turn].missing_tokens,
            _ => 0,
        };
        let of_resent: i32 = self.earlier_pieces().map(missing_in).sum();
        let of_all = of_resent + self.turn().body.iter().map(missing_in).sum::<i32>();
        let less = |tokens: Option<i32>, missing: i32| tokens.map(|all| (all - missing).max(0));
        Intent {
            prompt_tokens: less(meant.prompt_tokens, of_all),
            cached_tokens: less(meant.cached_tokens, of_all),
            resent_tokens: less(meant.resent_tokens, of_resent),
            ..meant
        }
    }

    pub fn turn_index(&self) -> usize {
        self.history.len()
    }

    pub fn turn(&self) -> &Turn {
        &self.job.turns[self.turn_index()]
    }

    /// From 1, in the whole conversation.
    pub fn turn_number(&self) -> i32 {
        self.job.turns_before + self.turn_index() as i32 + 1
    }

    pub fn is_last(&self) -> bool {
        self.turn_index() + 1 == self.job.turns.len()
    }

    pub fn body(&self, request_id: i64) -> Vec<&[u8]> {
        let mut slices = Vec::with_capacity(USUAL_SLICES);
        for piece in self.earlier_pieces().chain(&self.turn().body) {
            match piece {
                Piece::Text(text) => slices.push(text.as_bytes()),
                Piece::Block(block) => {
                    slices.extend(block.slices(self.conversation as u64).map(str::as_bytes));
                }
                Piece::Image(image) => {
                    slices.extend(image.slices(self.conversation as u64).map(str::as_bytes));
                }
                Piece::Reply(turn) => slices.push(&self.history[*turn].text),
                Piece::Shuffled(words) => {
                    let first = slices.len();
                    slices.extend(words.iter().map(String::as_bytes));
                    put_in_order(&mut slices[first..], request_id as usize);
                }
            }
        }
        slices
    }

    fn earlier_pieces(&self) -> impl Iterator<Item = &Piece> {
        let turns = &self.job.turns;
        let latest_first = successors(self.turn().base, |base| turns[base.turn].base);
        let bases: Vec<_> = latest_first.collect();
        let in_order = bases.into_iter().rev();
        in_order.flat_map(|base| &turns[base.turn].body[..base.pieces])
    }
}

pub fn length_of(slices: &[&[u8]]) -> usize {
    slices.iter().map(|slice| slice.len()).sum()
}

/// Puts words in their `number`th order. Any order has the same tokens, and the last words move
/// first, so that the most stays cached.
fn put_in_order<T>(words: &mut [T], mut number: usize) {
    for length in 2..=words.len() {
        let first = words.len() - length;
        words.swap(first, first + number % length);
        number /= length;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn each_number_gives_the_words_another_order() {
        let order = |number| {
            let mut words = *b"abcde";
            put_in_order(&mut words, number);
            words
        };
        let orders: Vec<_> = (0..120).map(order).collect();
        assert_eq!(orders[..2], [*b"abcde", *b"abced"]);
        assert_eq!(orders.iter().collect::<HashSet<_>>().len(), 120);
    }
}
