//! Usage: bare-reader PORT STREAMS REQUESTS MAX_TOKENS
//!
//! Keeps STREAMS requests open until REQUESTS have ended, with one read for each wake-up.
//! It looks only at the last bytes of a read, for the end of the body.

use std::io::{self, ErrorKind, Read, Write};

use mio::{Events, Interest, Poll, Token, net::TcpStream};

const BODY_END: &[u8] = b"\r\n0\r\n\r\n";

fn main() -> io::Result<()> {
    let numbers: Vec<usize> = std::env::args()
        .skip(1)
        .filter_map(|argument| argument.parse().ok())
        .collect();
    let [port, streams, requests, max_tokens] = numbers[..] else {
        return Err(io::Error::other(
            "usage: bare-reader PORT STREAMS REQUESTS MAX_TOKENS",
        ));
    };
    // The fields that llmload sends, so that both read the same chunks.
    let body = format!(
        r#"{{"messages":[{{"role":"user","content":"Hello"}}],"max_tokens":{max_tokens},"stream":true,"return_token_ids":true,"stream_options":{{"include_usage":true,"continuous_usage_stats":true}}}}"#
    );
    let request = format!(
        "POST /v1/chat/completions HTTP/1.1\r\nHost: sim\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut poll = Poll::new()?;
    let mut sockets = Vec::new();
    for index in 0..streams {
        let mut socket = std::net::TcpStream::connect(("127.0.0.1", port as u16))?;
        socket.write_all(request.as_bytes())?;
        socket.set_nonblocking(true)?;
        let mut socket = TcpStream::from_std(socket);
        poll.registry()
            .register(&mut socket, Token(index), Interest::READABLE)?;
        sockets.push(socket);
    }
    let (mut events, mut buffer) = (Events::with_capacity(1024), vec![0; 128 << 10]);
    let (mut sent, mut ended) = (streams, 0);
    while ended < requests {
        poll.poll(&mut events, None)?;
        for event in &events {
            let socket = &mut sockets[event.token().0];
            loop {
                let length = match socket.read(&mut buffer) {
                    Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    other => other?,
                };
                if buffer[..length].ends_with(BODY_END) {
                    ended += 1;
                    if sent < requests {
                        sent += 1;
                        socket.write_all(request.as_bytes())?;
                    }
                }
                if length < buffer.len() {
                    break;
                }
            }
        }
    }
    Ok(())
}
