//! What the Responses and Messages APIs share: each event has a type, and a few types hold text.
//!
//! Events of text go through the fast parsers. The rest come a few to a reply, and are parsed in
//! full.

use std::cell::RefCell;
use std::thread::LocalKey;

use crate::failure::Failure;
use crate::wire::delta::{Delta, Event, TextKind, TextPlace, Texts};
use crate::wire::error_body::{error_in_reply, not_json};
use crate::wire::node::{Members, Node};
use crate::wire::pattern::{Pattern, Varying};
use crate::wire::shape::{Layout, Shapes};

/// What differs between events of text, beside the text. They are located only so that they may.
const VARYING_FIELDS: [(&str, Option<Varying>); 4] = [
    ("sequence_number", Some(Varying::Counter)),
    ("obfuscation", Some(Varying::Padding)),
    // These differ between replies, and a pattern is of one reply.
    ("item_id", None),
    ("response_id", None),
];

type Places = Layout<{ VARYING_FIELDS.len() }>;

#[derive(Default)]
pub struct TextParser {
    shapes: Shapes,
    places: Places,
}

pub trait Dialect {
    /// One for all of a thread's replies in this dialect.
    fn parser() -> &'static LocalKey<RefCell<TextParser>>;

    /// Whether events of this name tell nothing new, so that they need no parsing.
    fn is_idle(name: &[u8]) -> bool;

    /// The generated text, if an event of this type holds that and nothing else.
    ///
    /// Its place may depend on no number, and on none of `VARYING_FIELDS`.
    fn text_of<'a>(kind: &str, event: &Members<'a>) -> Option<(TextKind, Node<'a>)>;

    /// What an event of any other type says.
    fn read<'a>(&mut self, kind: &str, event: &Members<'a>) -> Result<Said<'a>, Failure>;
}

#[derive(Default)]
pub struct Said<'a> {
    /// Without its text.
    pub delta: Option<Delta<'a>>,
    pub text: Option<(TextKind, Node<'a>)>,
    pub is_last: bool,
}

pub fn read_event<D: Dialect>(
    dialect: &mut D,
    name: &[u8],
    data: &[u8],
    pattern: Option<&mut Option<Pattern>>,
    on_delta: impl FnOnce(&Delta) -> Result<(), Failure>,
) -> Result<Event, Failure> {
    let json = data.trim_ascii();
    match (name, json) {
        (_, b"") => return Ok(Event::Ignored),
        (b"error", body) => return Err(error_in_reply(body)),
        _ if D::is_idle(name) => return Ok(Event::Ignored),
        // A gateway may add it, as it does for chat, even to a stream that broke off.
        (_, b"[DONE]") => return Ok(Event::Ignored),
        _ => {}
    }
    D::parser().with_borrow_mut(|parser| {
        if !parser.shapes.fill(json, &mut parser.places) {
            return read_in_full(dialect, parser, name, json, on_delta);
        }
        if let Some(pattern) = pattern {
            *pattern = pattern_of(json, &parser.places);
        }
        on_delta(&Delta {
            texts: Texts {
                json,
                places: &parser.places.texts,
            },
            ..Delta::default()
        })?;
        Ok(Event::Delta)
    })
}

fn pattern_of(json: &[u8], places: &Places) -> Option<Pattern> {
    let fields = places.fields.into_iter().zip(VARYING_FIELDS);
    let holes = fields.filter_map(|(span, (_, varying))| Some((span, varying?)));
    let places = &places.texts;
    Pattern::new(Texts { json, places }, holes)
}

#[inline(never)]
fn read_in_full<D: Dialect>(
    dialect: &mut D,
    parser: &mut TextParser,
    name: &[u8],
    bytes: &[u8],
    on_delta: impl FnOnce(&Delta) -> Result<(), Failure>,
) -> Result<Event, Failure> {
    // A token can end inside a character, and some servers send those bytes as they are.
    let mended = String::from_utf8_lossy(bytes);
    let json = mended.as_bytes();
    let event: Members =
        serde_json::from_str(&mended).map_err(|error| not_json(&error, bytes.len()))?;
    let own_kind = event.text("type");
    let kind = own_kind.or(str::from_utf8(name).ok()).unwrap_or_default();
    if kind == "error" || event.get("error").is_some() {
        return Err(error_in_reply(json));
    }

    let place_of = |(kind, node): (TextKind, Node)| {
        let (field, span) = (0, node.span_in(json));
        node.is_string().then_some(TextPlace { kind, field, span })
    };
    let text = D::text_of(kind, &event);
    let said = match text {
        Some(_) => Said {
            text,
            ..Said::default()
        },
        None => dialect.read(kind, &event)?,
    };
    let texts = Vec::from_iter(said.text.and_then(place_of));
    // A shape knows nothing of an event's name, so the type must lie in the JSON.
    if text.is_some() && own_kind.is_some() {
        let span_of = |name| event.get(name).map(|node| node.span_in(json));
        let fields = VARYING_FIELDS.map(|(name, _)| span_of(name).unwrap_or_default());
        let texts = texts.clone();
        parser.shapes.learn(json, &Places { fields, texts });
    }
    let says_anything = said.delta.is_some() || said.text.is_some();
    if says_anything {
        on_delta(&Delta {
            texts: Texts {
                json,
                places: &texts,
            },
            ..said.delta.unwrap_or_default()
        })?;
    }
    Ok(match (said.is_last, says_anything) {
        (true, _) => Event::Done,
        (false, true) => Event::Delta,
        (false, false) => Event::Ignored,
    })
}
