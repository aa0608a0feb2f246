//! Why a request failed: a kind to count by, and a message for a person.

use std::io;

/// The system's codes for a process or a machine that can open no more sockets.
#[cfg(unix)]
const OUT_OF_FILES: [i32; 2] = [nix::libc::EMFILE, nix::libc::ENFILE];
#[cfg(windows)]
const OUT_OF_FILES: [i32; 2] = {
    use windows_sys::Win32::Networking::WinSock::{WSAEMFILE, WSAENOBUFS};
    [WSAEMFILE, WSAENOBUFS]
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Connect,
    Certificate,
    Tls,
    /// This machine ran out of files, or the core panicked.
    Client,
    /// The status line refused the request.
    Status,
    /// An error object among a reply's events.
    Stream,
    CutShort,
    Timeout,
    /// The reply was not HTTP, not an event stream or not JSON.
    Protocol,
    /// The reply passed one of our size limits.
    Limit,
    /// A reply of embeddings lacks a vector, or has one that is no numbers.
    Vectors,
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
            Self::Vectors => "vectors",
        }
    }

    /// For a message in our own words. The server's words go through [`Kind::quoting`].
    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure {
            kind: self,
            message: message.into(),
            quote_start: None,
        }
    }

    pub fn quoting(self, introduction: &str, quote: &str) -> Failure {
        Failure {
            kind: self,
            message: [introduction, quote].concat(),
            quote_start: Some(introduction.len()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub kind: Kind,
    pub message: String,
    /// Where the server's words begin in the message. They may echo the prompt.
    pub quote_start: Option<usize>,
}

impl Failure {
    /// Names an I/O error by its cause; `otherwise` is for the network's ordinary ones.
    pub fn from_io(error: &io::Error, otherwise: Kind) -> Self {
        let out_of_files = error
            .raw_os_error()
            .is_some_and(|code| OUT_OF_FILES.contains(&code));
        let tls_error = error.get_ref().and_then(|inner| inner.downcast_ref());
        let kind = match tls_error {
            Some(rustls::Error::InvalidCertificate(_)) => Kind::Certificate,
            Some(_) => Kind::Tls,
            None if out_of_files => Kind::Client,
            None => otherwise,
        };
        kind.because(error.to_string())
    }
}
