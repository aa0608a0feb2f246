//! Which strings of a choice the model generated: all in its delta, but for labels.

use crate::wire::delta::{TextKind, TextPlace};
use crate::wire::node::{Members, Node};

/// A field whose name ends so describes the text, or is no text at all.
const LABEL_ENDINGS: [&str; 21] = [
    "annotations",
    "channel",
    "citations",
    "data",
    "effort",
    "encrypted_content",
    "format",
    "id",
    "ids",
    "index",
    "logprobs",
    "model",
    "obfuscation",
    "padding",
    "provider",
    "role",
    "signature",
    "status",
    "type",
    "url",
    "_reason",
];
const REASONING_WORDS: [&str; 3] = ["reason", "think", "thought"];
/// No API nests its text deeper, and a hostile chunk must not use up the stack.
const MAX_DEPTH: usize = 8;

pub fn names_reasoning(name: &str) -> bool {
    REASONING_WORDS.iter().any(|word| name.contains(word))
}

/// In the order of their kinds.
pub fn text_places(json: &[u8], choice: &Members, delta: &Members) -> Vec<TextPlace> {
    let completion = choice.get("text").map(|node| ("text", node));
    let mut places = Vec::new();
    for (field, (name, node)) in (0..).zip(delta.iter().chain(completion)) {
        visit_member(name, node, TextKind::Unknown, 0, &mut |kind, string| {
            let span = string.span_in(json);
            places.push(TextPlace { kind, field, span });
        });
    }
    places.sort_by_key(|place| place.kind);
    places
}

type Found<'f> = &'f mut dyn FnMut(TextKind, Node);

fn visit_member(name: &str, node: Node, outer: TextKind, depth: usize, found: Found) {
    if let Some(kind) = kind_of(&name.to_ascii_lowercase(), outer, depth == 0) {
        visit(node, kind, depth, found);
    }
}

fn visit(node: Node, mut kind: TextKind, depth: usize, found: Found) {
    if node.is_string() {
        return found(kind, node);
    }
    if depth == MAX_DEPTH {
        return;
    }
    for item in node.items() {
        visit(item, kind, depth + 1, found);
    }
    let members = node.members();
    let part_type = members.get("type").filter(|node| node.is_string());
    if part_type.is_some_and(|node| names_reasoning(node.raw())) {
        kind = TextKind::Reasoning;
    }
    for (name, member) in members.iter() {
        visit_member(name, member, kind, depth + 1, found);
    }
}

/// `None` for a label. `outer` is the kind of what holds the field.
fn kind_of(name: &str, outer: TextKind, is_outermost: bool) -> Option<TextKind> {
    // A tool's name is generated, and a speaker's is not.
    let is_speaker = name == "name" && outer != TextKind::ToolCall;
    if is_speaker || LABEL_ENDINGS.iter().any(|ending| name.ends_with(ending)) {
        return None;
    }
    Some(match (name, outer) {
        _ if names_reasoning(name) => TextKind::Reasoning,
        ("content" | "text" | "refusal", _) if is_outermost => TextKind::Content,
        ("tool_calls" | "function_call", _) => TextKind::ToolCall,
        _ => outer,
    })
}
