//! The text of a reply: a word for each token.

const WORDS: [&str; 32] = [
    " the", " river", " ran", " past", " old", " stone", " walls", " and", " under", " a",
    " bridge", " where", " people", " met", " to", " trade", " news", " of", " distant", " towns",
    " while", " boats", " came", " in", " with", " salt", " fish", " timber", " every", " spring",
    " morning", " again",
];
const LOOPING_WORD: &str = WORDS[1];

pub struct Words {
    random: fastrand::Rng,
    looping: bool,
}

impl Words {
    pub fn new(seed: u64, looping: bool) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            looping,
        }
    }

    pub fn write(&mut self, count: usize, out: &mut Vec<u8>) {
        for _ in 0..count {
            let word = if self.looping {
                LOOPING_WORD
            } else {
                WORDS[self.random.usize(..WORDS.len())]
            };
            out.extend_from_slice(word.as_bytes());
        }
    }
}
