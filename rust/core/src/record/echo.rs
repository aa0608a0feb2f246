//! Finds what a server's message repeats of a request's own text, and hides it.
//!
//! Both are reduced to their letters, so that escapes, quotes and spacing make no difference. An
//! echo is then a long run of shared letters, or a text that appears from its start or to its end.
//! The cost is linear in the request's length.

mod letters;
mod message;
mod request_text;
mod runs;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::ops::Range;

use crate::record::echo::letters::letters_of;
use crate::record::echo::message::Message;
use crate::record::echo::request_text::RequestText;
use crate::record::echo::runs::{GRAM_BYTES, SharedRuns};

const PLACEHOLDER: &str = "<prompt>";
/// A shared phrase this long is no chance. Sizes are in UTF-8 bytes of letters, which weighs a
/// Chinese character as three.
const PHRASE_WORDS: usize = 4;
const PHRASE_BYTES: usize = 16;
/// Nor is this much, in however few words.
const LONG_RUN_BYTES: usize = 32;
/// The least of a text's start that counts as a cut echo, with no ellipsis to mark the cut.
const CUT_START_BYTES: usize = 8;

/// `body` is the request's JSON.
pub fn hide_echoes(message: &str, body: &str) -> String {
    let request = RequestText::of(body);
    let message = Message::new(message);
    let mut runs = SharedRuns::new(&message.letters);
    let mut echoes = Vec::new();
    let texts: HashSet<_> = request.texts.iter().collect();
    for text in texts {
        let letters = letters_of(text);
        runs.compare_with(&letters);
        echoes.extend(echoes_from_start(&message, &letters));
        echoes.extend(echoes_to_end(&message, &letters));
    }
    let runs = runs
        .found()
        .into_iter()
        .map(|run| message.without_stray_letters(run, GRAM_BYTES));
    echoes.extend(runs.filter(|run| is_echo(&message, run)));
    let names = message.places_of(&request.names);
    echoes.retain(|echo| {
        !names
            .iter()
            .any(|name| name.start <= echo.start && echo.end <= name.end)
    });
    message.replace(echoes, PLACEHOLDER)
}

fn is_echo(message: &Message, run: &Range<usize>) -> bool {
    if run.is_empty() {
        return false;
    }
    let words = message.words_in(run);
    let is_phrase = words >= PHRASE_WORDS && run.len() >= PHRASE_BYTES;
    let is_excerpt = message.follows_ellipsis(run) || message.precedes_ellipsis(run);
    let is_quotation = words > 1 && message.is_quoted(run);
    is_phrase || is_excerpt || is_quotation || run.len() >= LONG_RUN_BYTES
}

/// The whole of a short text, or the start of one that was cut. A longer echo is found as a run.
fn echoes_from_start(message: &Message, text: &[u8]) -> Vec<Range<usize>> {
    let mut echoes = Vec::new();
    let head = &text[..text.len().min(LONG_RUN_BYTES)];
    for word in &message.words {
        let shared = common_length(&message.letters[word.start..], head);
        let echo = word.start..word.start + shared;
        if shared == 0 || !message.ends_word(echo.end) {
            continue;
        }
        let is_whole = shared == text.len();
        let looks_cut = shared >= CUT_START_BYTES && !message.precedes_space(&echo);
        let is_cut = looks_cut || message.precedes_ellipsis(&echo);
        if (is_whole || is_cut) && !message.is_word_in_prose(&echo) {
            echoes.push(echo);
        }
    }
    echoes
}

/// The end of a text after an ellipsis, as pydantic shortens a value.
fn echoes_to_end(message: &Message, text: &[u8]) -> Vec<Range<usize>> {
    let mut echoes = Vec::new();
    for &start in &message.after_ellipses {
        let longest = text
            .len()
            .min(LONG_RUN_BYTES)
            .min(message.letters.len() - start);
        let mut candidates = (1..=longest).rev().map(|length| start..start + length);
        echoes.extend(candidates.find(|echo| {
            message.ends_word(echo.end) && text.ends_with(&message.letters[echo.clone()])
        }));
    }
    echoes
}

fn common_length(one: &[u8], other: &[u8]) -> usize {
    one.iter()
        .zip(other)
        .take_while(|(one, other)| one == other)
        .count()
}
