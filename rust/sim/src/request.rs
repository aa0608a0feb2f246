//! Requests, cut from the bytes that a client has sent.

use std::io;
use std::task::{Context, Poll, ready};

use crate::client::Client;

const MAX_REQUEST_BYTES: usize = 256 << 20;
const MAX_HEADERS: usize = 64;

pub struct Request {
    pub method: String,
    pub path: String,
    pub authorization: Option<String>,
    /// Anthropic's header for the key.
    pub api_key: Option<String>,
    /// The data-parallel rank that it asks for.
    pub rank: Option<usize>,
    /// Whether its connection has carried a request before.
    pub is_kept_alive: bool,
    pub body: Vec<u8>,
    pub received_ns: i64,
}

#[derive(Default)]
pub struct Incoming {
    pub bytes: Vec<u8>,
    pub received_ns: i64,
    has_had_a_request: bool,
}

impl Incoming {
    /// Makes one read. It fails if the client has left, or has sent too much.
    pub fn poll_more(&mut self, client: &Client, cx: &mut Context) -> Poll<io::Result<()>> {
        let mut keep = |bytes: &[u8], _| self.bytes.extend_from_slice(bytes);
        let arrival = ready!(client.link.borrow_mut().poll_receive(cx, &mut keep))?;
        match arrival {
            Some(arrival) if self.bytes.len() <= MAX_REQUEST_BYTES => {
                self.received_ns = arrival.ns;
                Poll::Ready(Ok(()))
            }
            _ => Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into())),
        }
    }

    /// The next request, if all of it has come.
    pub fn take_request(&mut self) -> io::Result<Option<Request>> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let progress = head.parse(&self.bytes).map_err(io::Error::other)?;
        let httparse::Status::Complete(body_start) = progress else {
            return Ok(None);
        };
        let length = header(&head, "content-length").and_then(|length| length.parse().ok());
        let body_end = body_start.saturating_add(length.unwrap_or(0));
        let Some(body) = self.bytes.get(body_start..body_end) else {
            return Ok(None);
        };
        let path = head.path.and_then(|target| target.split('?').next());
        let request = Request {
            method: head.method.unwrap_or_default().to_owned(),
            path: path.unwrap_or_default().to_owned(),
            authorization: header(&head, "authorization").map(str::to_owned),
            api_key: header(&head, "x-api-key").map(str::to_owned),
            rank: header(&head, "x-data-parallel-rank").and_then(|rank| rank.parse().ok()),
            is_kept_alive: std::mem::replace(&mut self.has_had_a_request, true),
            body: body.to_vec(),
            received_ns: self.received_ns,
        };
        self.bytes = self.bytes.split_off(body_end);
        Ok(Some(request))
    }
}

fn header<'a>(head: &httparse::Request<'_, 'a>, name: &str) -> Option<&'a str> {
    let found = head
        .headers
        .iter()
        .find(|header| header.name.eq_ignore_ascii_case(name))?;
    str::from_utf8(found.value).ok()
}
