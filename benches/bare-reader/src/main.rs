//! Usage: bare-reader PORT STREAMS TOKENS
//!
//! Opens STREAMS requests for TOKENS tokens each, and reads them to their ends. It does the least
//! that an epoll client with exact times can: one `recvmsg` with a kernel stamp for each wake-up.
//! It looks only at the last bytes of a read, for the end of the body.

use std::io::{self, ErrorKind, IoSliceMut, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::AsRawFd;

use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{MsgFlags, TimestampingFlag, Timestamps, recvmsg, setsockopt, sockopt};

const USAGE: &str = "usage: bare-reader PORT STREAMS TOKENS";
const BODY_END: &[u8] = b"\r\n0\r\n\r\n";
const READ_BYTES: usize = 64 << 10;
const EVENTS_AT_ONCE: usize = 1024;

fn main() -> io::Result<()> {
    let (port, streams, tokens) = arguments().ok_or_else(|| io::Error::other(USAGE))?;
    let request = request(tokens);
    let epoll = Epoll::new(EpollCreateFlags::empty())?;
    let mut sockets = Vec::new();
    for index in 0..streams {
        let socket = connect_and_send(port, &request)?;
        epoll.add(&socket, EpollEvent::new(EpollFlags::EPOLLIN, index))?;
        sockets.push(Some(socket));
    }
    let mut events = vec![EpollEvent::empty(); EVENTS_AT_ONCE];
    let mut data = vec![0; READ_BYTES];
    let mut stamp = nix::cmsg_space!(Timestamps);
    let mut open = streams;
    while open > 0 {
        let ready = epoll.wait(&mut events, EpollTimeout::NONE)?;
        for event in &events[..ready] {
            let slot = &mut sockets[event.data() as usize];
            let Some(socket) = slot else { continue };
            let length = read_stamped(socket, &mut data, &mut stamp)?;
            if data[..length].ends_with(BODY_END) {
                *slot = None;
                open -= 1;
            }
        }
    }
    Ok(())
}

fn arguments() -> Option<(u16, u64, u64)> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [port, streams, tokens] = &words[..] else {
        return None;
    };
    Some((
        port.parse().ok()?,
        streams.parse().ok()?,
        tokens.parse().ok()?,
    ))
}

fn request(tokens: u64) -> String {
    let messages = r#""messages":[{"role":"user","content":"Hello"}]"#;
    let body = format!(r#"{{{messages},"max_tokens":{tokens},"stream":true}}"#);
    let length = body.len();
    format!(
        "POST /v1/chat/completions HTTP/1.1\r\n\
         Host: localhost\r\n\
         Content-Length: {length}\r\n\r\n{body}"
    )
}

fn connect_and_send(port: u16, request: &str) -> io::Result<TcpStream> {
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    let stamps = TimestampingFlag::SOF_TIMESTAMPING_RX_SOFTWARE
        | TimestampingFlag::SOF_TIMESTAMPING_SOFTWARE;
    setsockopt(&socket, sockopt::Timestamping, &stamps)?;
    socket.write_all(request.as_bytes())?;
    Ok(socket)
}

fn read_stamped(socket: &TcpStream, data: &mut [u8], stamp: &mut [u8]) -> io::Result<usize> {
    let mut slices = [IoSliceMut::new(data)];
    let message = recvmsg::<()>(
        socket.as_raw_fd(),
        &mut slices,
        Some(stamp),
        MsgFlags::empty(),
    )?;
    match message.bytes {
        0 => Err(ErrorKind::UnexpectedEof.into()),
        length => Ok(length),
    }
}
