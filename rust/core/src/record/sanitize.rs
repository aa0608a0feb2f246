//! Makes a server's texts fit to store: no secret, no prompt, no control character, and bounded.

use crate::failure::Failure;
use crate::record::echo::hide_echoes;
use crate::wire::observed::Observed;

/// The longest text from a server that a record keeps.
const MAX_TEXT_CHARS: usize = 600;
/// How much of a message is searched for echoes; the rest is dropped. It is well short of what is
/// read of a refusal, so that half a secret at the end of that is dropped too.
const MAX_SEARCHED_BYTES: usize = 8 << 10;

/// `body` is the request's, where the server's words may echo it.
///
/// Secrets go first and the cut comes last, so that neither a secret nor an echo is left in part.
pub fn sanitize(seen: &mut Observed, body: Option<&[u8]>, secrets: &[String]) {
    for text in [&mut seen.response_id, &mut seen.finish_reason]
        .into_iter()
        .flatten()
    {
        *text = short_and_printable(&hide_secrets(text, secrets));
    }
    if let Some(failure) = &mut seen.failure {
        failure.message = short_and_printable(&safe_message(failure, body, secrets));
    }
}

fn safe_message(failure: &Failure, body: Option<&[u8]>, secrets: &[String]) -> String {
    let (Some(quote_start), Some(body)) = (failure.quote_start, body) else {
        return hide_secrets(&failure.message, secrets);
    };
    let (introduction, quote) = failure.message.split_at(quote_start);
    let mut quote = hide_secrets(quote, secrets);
    let past_the_end = (MAX_SEARCHED_BYTES..quote.len()).find(|&at| quote.is_char_boundary(at));
    if let Some(end) = past_the_end {
        quote.replace_range(end.., "...");
    }
    [
        introduction,
        &hide_echoes(&quote, &String::from_utf8_lossy(body)),
    ]
    .concat()
}

fn hide_secrets(text: &str, secrets: &[String]) -> String {
    let hide = |text: String, secret: &String| text.replace(secret, "<redacted>");
    secrets.iter().fold(text.to_owned(), hide)
}

fn short_and_printable(text: &str) -> String {
    let printable = |character: char| {
        if character.is_control() {
            ' '
        } else {
            character
        }
    };
    text.trim()
        .chars()
        .map(printable)
        .take(MAX_TEXT_CHARS)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::failure::Kind;

    fn stored(quote: &str, prompt: &str) -> String {
        let body = format!(r#"{{"prompt":"{prompt}"}}"#);
        let failure = Some(Kind::Status.quoting("HTTP 413: ", quote));
        let mut seen = Observed {
            failure,
            ..Observed::default()
        };
        sanitize(&mut seen, Some(body.as_bytes()), &["sk-123".to_owned()]);
        seen.failure.unwrap().message
    }

    #[test]
    fn an_echo_goes_before_the_cut_so_the_words_after_it_stay() {
        let prompt = "a long and private story ".repeat(100);
        let message = stored(&format!("'{prompt}' is\ttoo long for sk-123"), &prompt);
        assert_eq!(message, "HTTP 413: '<prompt> ' is too long for <redacted>");
    }

    #[test]
    fn an_echo_of_any_length_leaves_nothing() {
        let prompt = "这是一个很长的秘密故事".repeat(30_000);
        assert_eq!(
            stored(&format!("bad: {prompt}"), &prompt),
            "HTTP 413: bad: <prompt>..."
        );
    }

    #[test]
    fn our_own_words_stay_and_the_whole_is_cut() {
        let message = stored(&"x".repeat(1000), "HTTP 413");
        assert!(message.starts_with("HTTP 413: xxx"));
        assert_eq!(message.len(), MAX_TEXT_CHARS);
    }
}
