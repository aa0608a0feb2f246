//! HTTP's chunked framing.

/// One chunk of an HTTP body. An empty one ends the body.
pub fn chunk(out: &mut Vec<u8>, parts: &[&str]) {
    push_hex(out, parts.iter().map(|part| part.len()).sum());
    out.extend_from_slice(b"\r\n");
    for part in parts {
        out.extend_from_slice(part.as_bytes());
    }
    out.extend_from_slice(b"\r\n");
}

/// `write!` would be most of an unpaced token's cost.
fn push_hex(out: &mut Vec<u8>, value: usize) {
    if value >= 16 {
        push_hex(out, value / 16);
    }
    out.push(b"0123456789abcdef"[value % 16]);
}
