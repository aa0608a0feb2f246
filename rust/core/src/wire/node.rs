//! A JSON value that is opened a level at a time, and that knows its place in its chunk.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::wire::json::count_of;
use crate::wire::span::Span;

#[derive(Clone, Copy, Deserialize)]
#[serde(transparent)]
pub struct Node<'a>(#[serde(borrow)] &'a RawValue);

impl<'a> Node<'a> {
    pub fn raw(self) -> &'a str {
        self.0.get()
    }

    pub fn is_string(self) -> bool {
        self.raw().starts_with('"')
    }

    pub fn is_number(self) -> bool {
        matches!(self.raw().as_bytes(), [b'-' | b'0'..=b'9', ..])
    }

    /// Empty if it is no object.
    pub fn members(self) -> Members<'a> {
        self.opened('{').unwrap_or_default()
    }

    /// Empty if it is no list.
    pub fn items(self) -> Vec<Self> {
        self.opened('[').unwrap_or_default()
    }

    fn opened<T: Deserialize<'a>>(self, bracket: char) -> Option<T> {
        let raw = Some(self.raw()).filter(|raw| raw.starts_with(bracket))?;
        serde_json::from_str(raw).ok()
    }

    pub fn span_in(self, json: &[u8]) -> Span {
        let start = self.raw().as_ptr().addr() - json.as_ptr().addr();
        Span::new(start, start + self.raw().len())
    }
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// An object's members in their order, but for those that are null.
#[derive(Default)]
pub struct Members<'a>(Vec<(Key<'a>, Node<'a>)>);

impl<'a> Members<'a> {
    pub fn iter(&self) -> impl Iterator<Item = (&str, Node<'a>)> {
        self.0.iter().map(|(key, node)| (&*key.0, *node))
    }

    pub fn get(&self, name: &str) -> Option<Node<'a>> {
        self.iter()
            .find_map(|(key, node)| (key == name).then_some(node))
    }

    /// A member that is a string and not empty, without its quotes and still escaped.
    pub fn text(&self, name: &str) -> Option<&'a str> {
        let inner = self.get(name)?.raw().strip_prefix('"')?.strip_suffix('"')?;
        Some(inner).filter(|text| !text.is_empty())
    }

    pub fn count(&self, name: &str) -> Option<i32> {
        count_of(self.get(name)?.raw().as_bytes())
    }

    /// The members of a member.
    pub fn inside(&self, name: &str) -> Self {
        self.get(name).map(Node::members).unwrap_or_default()
    }
}

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry::<_, Option<Node>>()? {
            self.0.extend(value.map(|node| (key, node)));
        }
        Ok(self)
    }
}
