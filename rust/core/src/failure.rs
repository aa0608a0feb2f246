//! Why a request failed: a kind to count by, and a message for a person.

use std::io;

use serde_json::Value;

/// The longest text from a server that a record keeps.
const MAX_TEXT_CHARS: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Connect,
    Certificate,
    Tls,
    /// This machine ran out of files or ports.
    Client,
    /// The status line refused the request.
    Status,
    /// An error object inside a stream.
    Stream,
    CutShort,
    Timeout,
    /// The reply was not HTTP, not an event stream or not JSON.
    Protocol,
    /// The reply passed one of our size limits.
    Limit,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Connect => "connect",
            Self::Certificate => "certificate",
            Self::Tls => "tls",
            Self::Client => "client",
            Self::Status => "status",
            Self::Stream => "stream",
            Self::CutShort => "cut_short",
            Self::Timeout => "timeout",
            Self::Protocol => "protocol",
            Self::Limit => "limit",
        }
    }

    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure {
            kind: self,
            message: message.into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub kind: Kind,
    pub message: String,
}

impl Failure {
    /// Names an I/O error by its cause; `otherwise` is for the network's ordinary ones.
    pub fn from_io(error: &io::Error, otherwise: Kind) -> Self {
        let out_of_files = matches!(error.raw_os_error(), Some(23 | 24));
        let kind = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => Kind::Certificate,
            Some(_) => Kind::Tls,
            None if out_of_files => Kind::Client,
            None => otherwise,
        };
        kind.because(error.to_string())
    }
}

/// The message in an error body, in whichever of the known shapes it comes.
pub fn message_in(body: &[u8]) -> String {
    let parsed = serde_json::from_slice::<Value>(body).unwrap_or_default();
    let places = ["/error/message", "/error", "/message", "/detail", ""];
    match places
        .iter()
        .find_map(|place| parsed.pointer(place)?.as_str())
    {
        Some(message) => message.to_owned(),
        None => String::from_utf8_lossy(body).into_owned(),
    }
}

/// A server's text made fit to store: no secret, no control character, bounded. Secrets go first,
/// so that the cut cannot leave half of one.
pub fn sanitize(text: &str, secrets: &[String]) -> String {
    let text = secrets.iter().fold(text.to_owned(), |text, secret| {
        text.replace(secret, "<redacted>")
    });
    let printable = text
        .trim()
        .chars()
        .map(|c| if c.is_control() { ' ' } else { c });
    printable.take(MAX_TEXT_CHARS).collect()
}
