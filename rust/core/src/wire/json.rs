//! Where the JSON value that begins at `start` ends, or `None` if it is not valid.

pub fn string_end(json: &[u8], start: usize) -> Option<usize> {
    if *json.get(start)? != b'"' {
        return None;
    }
    let mut at = start + 1;
    let mut is_ascii = true;
    loop {
        match *json.get(at)? {
            b'"' => break,
            b'\\' => at += escape_length(&json[at + 1..])?,
            ..b' ' => return None,
            byte => is_ascii &= byte.is_ascii(),
        }
        at += 1;
    }
    let is_valid = is_ascii || str::from_utf8(&json[start..at]).is_ok();
    is_valid.then_some(at + 1)
}

/// How many of the bytes after a backslash belong to its escape.
fn escape_length(rest: &[u8]) -> Option<usize> {
    match rest.first()? {
        b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't' => Some(1),
        b'u' if rest.get(1..5)?.iter().all(u8::is_ascii_hexdigit) => Some(5),
        _ => None,
    }
}

fn digits_end(json: &[u8], start: usize) -> Option<usize> {
    let rest = json.get(start..)?;
    let digits = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
    (digits > 0).then_some(start + digits)
}

pub fn number_end(json: &[u8], start: usize) -> Option<usize> {
    let is_negative = *json.get(start)? == b'-';
    let first_digit = start + usize::from(is_negative);
    let mut at = match json.get(first_digit)? {
        b'0' => first_digit + 1,
        _ => digits_end(json, first_digit)?,
    };
    if json.get(at) == Some(&b'.') {
        at = digits_end(json, at + 1)?;
    }
    if let Some(b'e' | b'E') = json.get(at) {
        let has_sign = matches!(json.get(at + 1)?, b'+' | b'-');
        at = digits_end(json, at + 1 + usize::from(has_sign))?;
    }
    Some(at)
}

/// A list of one or more numbers, with no spaces.
pub fn numbers_end(json: &[u8], start: usize) -> Option<usize> {
    if *json.get(start)? != b'[' {
        return None;
    }
    let mut at = start;
    loop {
        at = number_end(json, at + 1)?;
        match json.get(at)? {
            b']' => return Some(at + 1),
            b',' => {}
            _ => return None,
        }
    }
}
