//! Made-up text, held once. A prompt is a few slices of it, so writing one copies nothing.
//!
//! Text is measured in units: a word with the space before it, or a punctuation mark.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use crate::random::{Random, scramble};

/// Enough that a prompt of 256K tokens rarely holds one twice.
const PARAGRAPHS: usize = 1024;

/// Every text here is one unit, and needs no escape in JSON.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Vocabulary {
    /// A paragraph has each of these once. A unit that names a hand is a place for its next word.
    pub sentences: Vec<Vec<String>>,
    /// Each has a word for every such place.
    pub hands: BTreeMap<String, Vec<String>>,
    pub tag_words: Vec<String>,
    /// The length of the tag that starts a block.
    pub tag_units: usize,
}

/// Every paragraph has the same words in another order, so the token count of one gives that of
/// them all, whatever the tokenizer.
#[derive(Debug)]
pub struct Prose {
    paragraphs: Vec<Paragraph>,
    paragraph_units: usize,
    tag_words: Vec<String>,
    tag_units: usize,
}

#[derive(Debug)]
struct Paragraph {
    text: String,
    /// Where the text ends after each number of units.
    ends: Vec<u32>,
}

enum Place<'a> {
    Fixed(&'a str),
    Hand(usize),
}

impl Prose {
    pub fn new(vocabulary: Vocabulary, seed: u64) -> Self {
        let hand_named = |unit: &str| vocabulary.hands.keys().position(|name| name == unit);
        let place = |unit| hand_named(unit).map_or(Place::Fixed(unit), Place::Hand);
        let sentences = vocabulary.sentences.iter();
        let mut sentences: Vec<Vec<_>> = sentences
            .map(|units| units.iter().map(String::as_str).map(place).collect())
            .collect();
        let hands = vocabulary.hands.values();
        let mut hands: Vec<Vec<_>> = hands
            .map(|words| words.iter().map(String::as_str).collect())
            .collect();
        let mut random = Random(seed);
        let mut write_another = || {
            random.shuffle(&mut sentences);
            hands.iter_mut().for_each(|hand| random.shuffle(hand));
            Paragraph::of(&sentences, &hands)
        };
        Self {
            paragraphs: (0..PARAGRAPHS).map(|_| write_another()).collect(),
            paragraph_units: sentences.iter().map(Vec::len).sum(),
            tag_words: vocabulary.tag_words,
            tag_units: vocabulary.tag_units,
        }
    }

    fn tag(&self, key: u64, units: usize) -> impl Iterator<Item = &str> {
        let mut random = Random(key);
        (0..units).map(move |_| self.tag_words[random.below(self.tag_words.len())].as_str())
    }

    /// For one key, a shorter passage is the start of a longer one.
    fn passage(&self, key: u64, units: usize) -> impl Iterator<Item = &str> {
        let mut random = Random(key);
        (0..units).step_by(self.paragraph_units).map(move |done| {
            let paragraph = &self.paragraphs[random.below(PARAGRAPHS)];
            let end = paragraph.ends[self.paragraph_units.min(units - done)];
            &paragraph.text[..end as usize]
        })
    }
}

impl Paragraph {
    fn of(sentences: &[Vec<Place>], hands: &[Vec<&str>]) -> Self {
        let mut hands: Vec<_> = hands.iter().map(|hand| hand.iter()).collect();
        let mut text = String::new();
        let mut ends = vec![0];
        for place in sentences.iter().flatten() {
            text.push_str(match *place {
                Place::Fixed(unit) => unit,
                Place::Hand(index) => hands[index].next().expect("a hand fills its places"),
            });
            ends.push(text.len() as u32);
        }
        text.shrink_to_fit();
        ends.shrink_to_fit();
        Self { text, ends }
    }
}

/// A stretch of a prompt: a tag, then a passage.
#[derive(Clone, Debug)]
pub struct Block {
    pub prose: Arc<Prose>,
    pub tag_key: u64,
    pub passage_key: u64,
    pub units: usize,
    /// It has this many texts, which conversations take in turn. With none, each has its own.
    pub variants: Option<u64>,
    /// Whether it lacks the space before its first word.
    pub is_trimmed: bool,
}

impl Block {
    /// Its text in the conversation of that number.
    pub fn slices(&self, conversation: u64) -> impl Iterator<Item = &str> {
        let taken_in_turn = self.variants.and_then(|all| conversation.checked_rem(all));
        let salt = scramble(taken_in_turn.unwrap_or(conversation));
        let tag_units = self.units.min(self.prose.tag_units);
        let mut tag = self.prose.tag(self.tag_key ^ salt, tag_units);
        let first = tag.next().map(|word| match self.is_trimmed {
            true => word.trim_start(),
            false => word,
        });
        let passage = self
            .prose
            .passage(self.passage_key ^ salt, self.units - tag_units);
        first.into_iter().chain(tag).chain(passage)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use serde_json::json;

    use super::*;

    const PARAGRAPH_UNITS: usize = 7;
    const TAG_UNITS: usize = 6;

    fn block(units: usize, variants: Option<u64>) -> Block {
        let vocabulary = json!({
            "sentences": [[" the", "N", " saw", "N"], [" a", "N", " ran"]],
            "hands": {"N": [" cat", " dog", " owl"]},
            "tag_words": (0..100).map(|number| format!(" w{number}")).collect::<Vec<_>>(),
            "tag_units": TAG_UNITS,
        });
        Block {
            prose: Arc::new(Prose::new(serde_json::from_value(vocabulary).unwrap(), 1)),
            tag_key: 2,
            passage_key: 3,
            units,
            variants,
            is_trimmed: false,
        }
    }

    fn text(block: &Block, conversation: u64) -> String {
        block.slices(conversation).collect()
    }

    #[test]
    fn a_block_has_its_units_and_starts_as_any_longer_one_does() {
        let longest = block(40, None);
        for units in 0..=40 {
            let block = Block {
                units,
                ..longest.clone()
            };
            assert_eq!(text(&block, 5).split_whitespace().count(), units);
            assert!(text(&longest, 5).starts_with(&text(&block, 5)));
        }
    }

    #[test]
    fn every_paragraph_has_the_same_words() {
        let block = block(TAG_UNITS + 50 * PARAGRAPH_UNITS, None);
        let paragraphs: HashSet<_> = block.slices(0).skip(TAG_UNITS).collect();
        assert!(paragraphs.len() > 1);
        for paragraph in paragraphs {
            let mut words: Vec<_> = paragraph.split_whitespace().collect();
            words.sort_unstable();
            assert_eq!(words, ["a", "cat", "dog", "owl", "ran", "saw", "the"]);
        }
    }

    #[test]
    fn conversations_share_a_text_only_as_the_variants_say() {
        for (variants, expected) in [(Some(1), 1), (Some(3), 3), (None, 10_000)] {
            let block = block(TAG_UNITS, variants);
            let texts: HashSet<_> = (0..10_000).map(|number| text(&block, number)).collect();
            assert_eq!(texts.len(), expected);
        }
    }
}
