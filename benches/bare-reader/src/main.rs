//! Usage: bare-reader PORT STREAMS REQUESTS MAX_TOKENS
//!
//! Keeps STREAMS requests open until REQUESTS have ended, with one read for each wake-up.
//! It looks only at the last bytes of a read, for the end of the body.

use std::io::{self, ErrorKind, Read, Write};

use mio::{Events, Interest, Poll, Token, net::TcpStream};

const USAGE: &str = "usage: bare-reader PORT STREAMS REQUESTS MAX_TOKENS";
const BODY_END: &[u8] = b"\r\n0\r\n\r\n";
const READ_BYTES: usize = 128 << 10;
const EVENTS_AT_ONCE: usize = 1024;

fn main() -> io::Result<()> {
    let arguments = std::env::args().skip(1);
    let numbers: Vec<usize> = arguments
        .filter_map(|argument| argument.parse().ok())
        .collect();
    let [port, streams, requests, max_tokens] = numbers[..] else {
        return Err(io::Error::other(USAGE));
    };
    let request = request(max_tokens);
    let mut poll = Poll::new()?;
    let mut sockets = Vec::new();
    for index in 0..streams {
        let mut socket = connect_and_send(port as u16, &request)?;
        poll.registry()
            .register(&mut socket, Token(index), Interest::READABLE)?;
        sockets.push(socket);
    }
    let mut events = Events::with_capacity(EVENTS_AT_ONCE);
    let mut buffer = vec![0; READ_BYTES];
    let mut sent = streams;
    let mut ended = 0;
    while ended < requests {
        poll.poll(&mut events, None)?;
        for event in &events {
            let socket = &mut sockets[event.token().0];
            if !read_to_body_end(socket, &mut buffer)? {
                continue;
            }
            ended += 1;
            if sent < requests {
                sent += 1;
                socket.write_all(request.as_bytes())?;
            }
        }
    }
    Ok(())
}

/// It has the fields that llmload sends, so that both read the same chunks.
fn request(max_tokens: usize) -> String {
    let messages = r#""messages":[{"role":"user","content":"Hello"}]"#;
    let streaming = r#""stream":true,"return_token_ids":true"#;
    let usage = r#""stream_options":{"include_usage":true,"continuous_usage_stats":true}"#;
    let body = format!(r#"{{{messages},"max_tokens":{max_tokens},{streaming},{usage}}}"#);
    let length = body.len();
    format!(
        "POST /v1/chat/completions HTTP/1.1\r\n\
         Host: sim\r\n\
         Content-Length: {length}\r\n\r\n{body}"
    )
}

fn connect_and_send(port: u16, request: &str) -> io::Result<TcpStream> {
    let mut socket = std::net::TcpStream::connect(("127.0.0.1", port))?;
    socket.write_all(request.as_bytes())?;
    socket.set_nonblocking(true)?;
    Ok(TcpStream::from_std(socket))
}

/// Empties the socket, and returns whether the body has ended.
fn read_to_body_end(socket: &mut TcpStream, buffer: &mut [u8]) -> io::Result<bool> {
    loop {
        let length = match socket.read(buffer) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            other => other?,
        };
        if buffer[..length].ends_with(BODY_END) {
            return Ok(true);
        }
        if length < buffer.len() {
            return Ok(false);
        }
    }
}
