//! Sorts the strings of a request's body into the user's text and the API's names.

/// Top-level fields whose value is text, even if it is one word.
const TEXT_FIELDS: [&str; 6] = [
    "prompt",
    "input",
    "system",
    "instructions",
    "suffix",
    "messages",
];
/// Fields, at any depth, whose value is the API's word and not the user's.
const KEYWORD_FIELDS: [&str; 2] = ["role", "type"];

/// Slices of the body, still escaped.
#[derive(Default)]
pub struct RequestText<'a> {
    pub texts: Vec<&'a str>,
    /// The model's name and the settings, which a server must be able to speak of.
    pub names: Vec<&'a str>,
}

impl<'a> RequestText<'a> {
    /// It does not validate the body: a broken one is echoed most of all.
    pub fn of(body: &'a str) -> Self {
        let mut found = Self::default();
        // For each open object or list, the key last seen in it; in a list that is empty.
        let mut path: Vec<&str> = Vec::new();
        let mut rest = body;
        while let Some(at) = rest.find(['"', '{', '[', '}', ']']) {
            let (mark, after) = rest[at..].split_at(1);
            rest = after;
            match mark {
                "\"" => {
                    let (string, after) = split_string(rest);
                    rest = after;
                    if rest.trim_start().starts_with(':') {
                        path.pop();
                        found.add_key(&path, string);
                        path.push(string);
                    } else {
                        found.add_value(&path, string);
                    }
                }
                "{" | "[" => {
                    if path.first() == Some(&"prompt") {
                        found.texts.push(leading_token_ids(rest));
                    }
                    path.push("");
                }
                _ => drop(path.pop()),
            }
        }
        found
    }

    fn add_key(&mut self, parents: &[&str], key: &'a str) {
        match parents {
            [] | ["stream_options"] => self.names.push(key),
            // A tool's parameters are named by its author.
            [.., "properties"] => self.texts.push(key),
            _ => {}
        }
    }

    fn add_value(&mut self, path: &[&str], value: &'a str) {
        let is_setting =
            |field| value.is_ascii() && !value.contains(' ') && !TEXT_FIELDS.contains(field);
        match path {
            ["model"] => self.names.push(value),
            [field] if is_setting(field) => {}
            [.., field] if KEYWORD_FIELDS.contains(field) => {}
            _ => self.texts.push(value),
        }
    }
}

/// `text` follows an opening quote. Returns the string, and what follows its closing quote.
fn split_string(text: &str) -> (&str, &str) {
    for quote in memchr::memchr_iter(b'"', text.as_bytes()) {
        let string = &text[..quote];
        let backslashes = string.len() - string.trim_end_matches('\\').len();
        if backslashes.is_multiple_of(2) {
            return (string, &text[quote + 1..]);
        }
    }
    (text, "")
}

fn leading_token_ids(text: &str) -> &str {
    let is_in_list = |byte: &u8| matches!(byte, b'0'..=b'9' | b',' | b' ');
    &text[..text.bytes().take_while(is_in_list).count()]
}
