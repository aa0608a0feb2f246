//! A server's message as letters and words. Every range here counts bytes of its letters.

use std::ops::Range;

use memchr::memmem;

use crate::record::echo::letters::{for_each_letter, is_a_word_by_itself, letters_of};

const ELLIPSES: [&str; 2] = ["...", "…"];
const QUOTES: [char; 3] = ['"', '\'', '`'];
/// A longer word is too rare for a server to have used it by chance.
const COMMON_WORD_BYTES: usize = 12;

pub struct Message<'a> {
    text: &'a str,
    pub letters: Vec<u8>,
    /// For each byte of `letters`, where its letter is spelt in `text`.
    spellings: Vec<Range<usize>>,
    pub words: Vec<Range<usize>>,
    /// The starts of the words that follow an ellipsis.
    pub after_ellipses: Vec<usize>,
}

impl<'a> Message<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut letters = String::new();
        let mut spellings = Vec::new();
        let mut words: Vec<Range<usize>> = Vec::new();
        let mut open_word_end = None;
        for_each_letter(text, |letter, spelling| {
            let start = letters.len();
            letters.push(letter);
            let joins = !is_a_word_by_itself(letter);
            match words.last_mut() {
                Some(word) if joins && open_word_end == Some(spelling.start) => {
                    word.end = letters.len()
                }
                _ => words.push(start..letters.len()),
            }
            open_word_end = joins.then_some(spelling.end);
            spellings.resize(letters.len(), spelling);
        });
        let mut message = Self {
            text,
            letters: letters.into_bytes(),
            spellings,
            words,
            after_ellipses: Vec::new(),
        };
        let marked = message
            .words
            .iter()
            .filter(|word| message.follows_ellipsis(word));
        message.after_ellipses = marked.map(|word| word.start).collect();
        message
    }

    fn word_index(&self, letter: usize) -> usize {
        self.words.partition_point(|word| word.end <= letter)
    }

    pub fn ends_word(&self, end: usize) -> bool {
        self.words[self.word_index(end - 1)].end == end
    }

    pub fn words_in(&self, run: &Range<usize>) -> usize {
        self.word_index(run.end - 1) - self.word_index(run.start) + 1
    }

    /// A run can reach into a neighbouring word by chance. This drops such a part at each end,
    /// unless it has `least_kept` bytes.
    pub fn without_stray_letters(&self, mut run: Range<usize>, least_kept: usize) -> Range<usize> {
        let first = &self.words[self.word_index(run.start)];
        let last = &self.words[self.word_index(run.end - 1)];
        if first.start < run.start && first.end - run.start < least_kept {
            run.start = first.end;
        }
        if run.end < last.end && run.end - last.start < least_kept {
            run.end = last.start;
        }
        run
    }

    fn before(&self, run: &Range<usize>) -> &str {
        &self.text[..self.spellings[run.start].start]
    }

    fn after(&self, run: &Range<usize>) -> &str {
        &self.text[self.spellings[run.end - 1].end..]
    }

    pub fn follows_ellipsis(&self, run: &Range<usize>) -> bool {
        let before = self.before(run).trim_end_matches(' ');
        ELLIPSES.iter().any(|ellipsis| before.ends_with(ellipsis))
    }

    pub fn precedes_ellipsis(&self, run: &Range<usize>) -> bool {
        let after = self.after(run).trim_start_matches(' ');
        ELLIPSES.iter().any(|ellipsis| after.starts_with(ellipsis))
    }

    pub fn precedes_space(&self, run: &Range<usize>) -> bool {
        self.after(run).starts_with(' ')
    }

    pub fn is_quoted(&self, run: &Range<usize>) -> bool {
        let after = self.after(run).trim_start_matches('\\');
        self.before(run).ends_with(QUOTES) && after.starts_with(QUOTES)
    }

    /// Whether this is one common word with another beside it, as in the server's own sentence.
    pub fn is_word_in_prose(&self, run: &Range<usize>) -> bool {
        let is_common = run.len() <= COMMON_WORD_BYTES && self.words_in(run) == 1;
        let is_in_word = |character: char| character.is_alphanumeric();
        let before = self.before(run).strip_suffix(' ');
        let after = self.after(run).strip_prefix(' ');
        let has_word_before = before.is_some_and(|text| text.ends_with(is_in_word));
        let has_word_after = after.is_some_and(|text| text.starts_with(is_in_word));
        let opens_a_quotation = self.before(run).ends_with(QUOTES);
        is_common && (has_word_before || has_word_after) && !opens_a_quotation
    }

    pub fn places_of(&self, names: &[&str]) -> Vec<Range<usize>> {
        let mut places = Vec::new();
        for name in names {
            let name = letters_of(name);
            let starts = memmem::find_iter(&self.letters, &name);
            places.extend(starts.map(|start| start..start + name.len()));
        }
        places
    }

    /// The text, with one placeholder for each group of runs that touch or overlap.
    pub fn replace(&self, mut runs: Vec<Range<usize>>, placeholder: &str) -> String {
        runs.sort_by_key(|run| run.start);
        let mut replaced = String::new();
        let mut letters_done = None;
        let mut text_done = 0;
        for run in runs {
            let start = self.spellings[run.start].start;
            let touches_the_last = letters_done >= Some(run.start) || start < text_done;
            if !touches_the_last {
                replaced += &self.text[text_done..start];
                replaced += placeholder;
            }
            letters_done = letters_done.max(Some(run.end));
            text_done = text_done.max(self.spellings[run.end - 1].end);
        }
        replaced + &self.text[text_done..]
    }
}
