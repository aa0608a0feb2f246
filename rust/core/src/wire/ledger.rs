//! What a server's counts are counts of, told by how they behave in one reply.
//!
//! A count on a chunk may be the sum so far, that chunk's own, or a constant that means nothing.

use crate::prefetch::prefetch_end;
use crate::wire::spread::UNSEEN_TOKENS;

/// Chunks' own counts do not rise this often without a fall.
const RISES_OF_A_SUM: u32 = 16;
/// A gateway that cuts up chunks repeats a sum, but not on more pieces than this.
const MOST_PIECES: u32 = 8;
/// So few rises may be chunks that grew.
const FEW_RISES: u32 = 2;
/// So few chunks may have one count by chance.
const FEW_CHUNKS: u32 = 2;

/// An event with text, a count, or both.
#[derive(Clone, Copy)]
pub struct Entry {
    pub ns: i64,
    pub bytes: u32,
    /// 0 if it has none.
    pub count: i32,
}

impl Entry {
    fn has_text(&self) -> bool {
        self.bytes > 0
    }
}

/// How each count compares with the one before.
#[derive(Default)]
struct Trend {
    last: i32,
    counts: u32,
    rises: u32,
    has_fallen: bool,
}

impl Trend {
    fn of(entries: &[Entry]) -> Self {
        let mut trend = Self::default();
        entries.iter().for_each(|entry| trend.add(entry.count));
        trend
    }

    fn add(&mut self, count: i32) {
        if count > 0 {
            self.rises += u32::from(self.counts > 0 && count > self.last);
            self.has_fallen |= count < self.last;
            self.counts += 1;
            self.last = count;
        }
    }

    fn climbs(&self) -> bool {
        let steps = self.counts.saturating_sub(1);
        let steps_to_a_rise = if self.rises > FEW_RISES {
            MOST_PIECES
        } else {
            2
        };
        !self.has_fallen && steps <= self.rises * steps_to_a_rise
    }
}

/// What else is known of the reply.
#[derive(Clone, Copy)]
pub struct Clues {
    pub max_tokens: i64,
    pub reasoning_tokens: i32,
    /// A count that never changes is not to be believed.
    pub doubts_constant: bool,
}

pub enum Reading {
    /// The time and the tokens of each chunk.
    Counted(Vec<(i64, i32)>),
    Uncounted {
        /// The chunks that had text.
        chunks: Vec<Entry>,
        total: Option<i32>,
        /// The total showed a constant count on the chunks to be false.
        refutes_constant: bool,
    },
}

#[derive(Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    trend: Trend,
    texts: u32,
    /// The counts that came with the text, or between its chunks, before the finish.
    counts_on_the_way: u32,
    /// A count that no text has followed, and that came without text or with the finish.
    last_word: Option<i32>,
    /// The tokens so far, as far as can be told yet.
    guess: i64,
}

impl Ledger {
    pub fn prefetch(&self) {
        prefetch_end(&self.entries);
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns a guess at the entry's tokens, for the live meter.
    pub fn add(&mut self, entry: Entry, is_finished: bool) -> i32 {
        let previous = self.entries.last().copied();
        let has_count = entry.count > 0;
        if entry.has_text() && !is_finished {
            let follows_count = self.last_word.take().is_some() && self.texts > 0;
            self.counts_on_the_way += u32::from(has_count || follows_count);
        } else if has_count {
            self.last_word = Some(entry.count);
        }
        if !entry.has_text() && previous.is_some_and(|previous| previous.count == entry.count) {
            return 0;
        }
        self.texts += u32::from(entry.has_text());
        self.trend.add(entry.count);
        self.entries.push(entry);

        let is_silent_so_far = self.texts == 0 && !is_finished;
        let tokens = if !has_count || !(self.counts_most_chunks() || is_silent_so_far) {
            i32::from(entry.has_text())
        } else if self.trend.climbs() {
            (i64::from(entry.count) - self.guess).max(0) as i32
        } else if entry.count as u32 <= entry.bytes {
            entry.count
        } else {
            i32::from(entry.has_text())
        };
        self.guess += i64::from(tokens);
        tokens
    }

    fn counts_most_chunks(&self) -> bool {
        self.counts_on_the_way > 0 && 2 * self.counts_on_the_way >= self.texts
    }

    /// Whether the counts are sums so far, whatever comes next.
    pub fn is_surely_summing(&self) -> bool {
        let has_counts = self.counts_most_chunks() || self.texts == 0;
        self.trend.rises >= RISES_OF_A_SUM && self.trend.climbs() && has_counts
    }

    /// The count of the whole reply, on a server that does not count each chunk.
    fn lone_total(&self) -> Option<i32> {
        let on_last_chunk = self.entries.last().map(|entry| entry.count);
        let total = self.last_word.or(on_last_chunk.filter(|&count| count > 0));
        total.filter(|_| !self.counts_most_chunks() && self.texts > 0)
    }

    /// Counts that come now and then may be sums so far, so the last of them ends nothing.
    pub fn ends_with_its_only_count(&self) -> bool {
        self.lone_total().is_some() && self.trend.counts == 1
    }

    /// Each chunk's time and tokens, if the counts are sums so far.
    pub fn differences(&self) -> Vec<(i64, i32)> {
        let mut sum = 0;
        let difference = |entry: &Entry| {
            // The first text is a token, even if the counts begin later.
            let tokens = (entry.count.max(1) - sum).max(0);
            sum += tokens;
            (entry.ns, tokens)
        };
        self.entries.iter().map(difference).collect()
    }

    pub fn read(mut self, clues: Clues) -> Reading {
        let mut total = self.lone_total();
        let mut refutes_constant = false;
        if self.texts == 0 && self.entries.len() > 1 {
            return Reading::Counted(self.differences());
        }
        if self.texts == 0 {
            total = self.last_word;
        } else if self.counts_most_chunks() {
            if self.are_sums() {
                return Reading::Counted(self.differences());
            }
            let is_constant = self.is_constant();
            let is_doubted = is_constant && clues.doubts_constant;
            match self.own_counts(clues, is_doubted) {
                Ok(chunks) => return Reading::Counted(chunks),
                Err(whole) => total = whole,
            }
            refutes_constant = is_constant && total.is_some() && self.texts > FEW_CHUNKS;
        }
        self.entries.retain(Entry::has_text);
        Reading::Uncounted {
            chunks: self.entries,
            total,
            refutes_constant,
        }
    }

    fn up_to_last_text(&self) -> &[Entry] {
        let last = self.entries.iter().rposition(Entry::has_text);
        &self.entries[..last.map_or(0, |last| last + 1)]
    }

    /// The last chunk is left out, as it may hold the total.
    fn is_constant(&self) -> bool {
        let entries = self.up_to_last_text();
        let trend = Trend::of(&entries[..entries.len().saturating_sub(1)]);
        trend.rises == 0 && !trend.has_fallen
    }

    fn are_sums(&self) -> bool {
        let entries = self.up_to_last_text();
        let trend = Trend::of(entries);
        // A few own counts can rise by chance. Then the total is their sum, not the last of them.
        let adds_up = self.last_word.map(i64::from).is_some_and(|total| {
            total == sum_of(entries) && total > i64::from(trend.last) + UNSEEN_TOKENS
        });
        trend.climbs() && !adds_up
    }

    /// Each chunk's time and its own count. If the counts cannot be that: the total, if any.
    fn own_counts(&self, clues: Clues, is_doubted: bool) -> Result<Vec<(i64, i32)>, Option<i32>> {
        let reasoning = i64::from(clues.reasoning_tokens);
        let first_text = self.entries.iter().position(Entry::has_text).unwrap_or(0);
        let entries = &self.up_to_last_text()[first_text..];
        let mut chunks: Vec<_> = entries.iter().map(|one| (one.ns, one.count)).collect();
        let (last, earlier) = entries.split_last().ok_or(self.last_word)?;
        // The last word may be one more own count, or the total in place of the last chunk's.
        let is_total = |&count: &i32| {
            let is_largest = earlier.iter().all(|entry| entry.count < count);
            (is_largest && count as usize >= entries.len()) || i64::from(count) == clues.max_tokens
        };
        let total = self.last_word.filter(is_total);
        let last_own = match total {
            Some(total) if total == last.count => 0,
            _ => last.count,
        };
        let sum = sum_of(earlier) + i64::from(last_own);
        let bytes: i64 = entries.iter().map(|entry| i64::from(entry.bytes)).sum();
        if sum > bytes + reasoning {
            return Err(self.last_word);
        }
        let Some(total) = total else {
            return if is_doubted { Err(None) } else { Ok(chunks) };
        };
        let rest = i64::from(total) - sum;
        let most_in_last = if last_own == 0 { last.bytes.into() } else { 0 };
        let is_explained = |rest| (0..=most_in_last + UNSEEN_TOKENS).contains(&rest);
        if is_doubted || !(is_explained(rest) || is_explained(rest - reasoning)) {
            return Err(Some(total));
        }
        chunks[earlier.len()].1 = last_own + rest as i32;
        Ok(chunks)
    }
}

fn sum_of(entries: &[Entry]) -> i64 {
    entries.iter().map(|entry| i64::from(entry.count)).sum()
}
