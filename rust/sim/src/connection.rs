//! One client connection: it reads requests, and lends its link to the engine while a reply streams.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, Waker};

use llmload_core::transport::link::Link;
use tokio::net::TcpStream;

use crate::engine::Engine;
use crate::routes::{self, Answer};

const MAX_REQUEST_BYTES: usize = 256 << 20;

pub struct Request {
    pub method: String,
    pub path: String,
    pub authorization: Option<String>,
    pub body: Vec<u8>,
    pub received_ns: i64,
}

pub struct Client {
    pub link: RefCell<Link>,
    pub streaming: Cell<bool>,
    pub gone: Cell<bool>,
    waker: Cell<Option<Waker>>,
}

impl Client {
    /// Sends what the socket takes now, and leaves the rest to the connection's task.
    pub fn flush(&self) {
        let mut link = self.link.borrow_mut();
        if (link.try_flush().is_err() || link.unsent() > 0 || !self.streaming.get())
            && let Some(waker) = self.waker.take()
        {
            waker.wake();
        }
    }

    async fn write(&self, bytes: &[u8]) -> io::Result<()> {
        self.link.borrow_mut().queue(bytes)?;
        poll_fn(|cx| self.link.borrow_mut().poll_flush(cx)).await
    }

    /// Waits for the end of the streamed reply, and fails if the client leaves first.
    async fn streamed(&self, incoming: &mut Incoming) -> io::Result<()> {
        poll_fn(|cx| {
            self.waker.set(Some(cx.waker().clone()));
            let flushed = self.link.borrow_mut().poll_flush(cx)?.is_ready();
            if flushed && !self.streaming.get() {
                return Poll::Ready(Ok(()));
            }
            while incoming.poll_more(self, cx)?.is_ready() {}
            Poll::Pending
        })
        .await
    }
}

#[derive(Default)]
struct Incoming {
    bytes: Vec<u8>,
    received_ns: i64,
}

impl Incoming {
    fn poll_more(&mut self, client: &Client, cx: &mut std::task::Context) -> Poll<io::Result<()>> {
        let received = client
            .link
            .borrow_mut()
            .poll_receive(cx, &mut |bytes, _| self.bytes.extend_from_slice(bytes));
        received.map(|received| match received? {
            Some(arrival) if self.bytes.len() <= MAX_REQUEST_BYTES => {
                self.received_ns = arrival.ns;
                Ok(())
            }
            _ => Err(io::ErrorKind::ConnectionAborted.into()),
        })
    }

    fn take_request(&mut self) -> io::Result<Option<Request>> {
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut head = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(start) =
            head.parse(&self.bytes).map_err(io::Error::other)?
        else {
            return Ok(None);
        };
        let header = |name: &str| {
            let found = head
                .headers
                .iter()
                .find(|header| header.name.eq_ignore_ascii_case(name))?;
            str::from_utf8(found.value).ok()
        };
        let end = start.saturating_add(
            header("content-length")
                .and_then(|length| length.parse().ok())
                .unwrap_or(0),
        );
        let Some(body) = self.bytes.get(start..end) else {
            return Ok(None);
        };
        let request = Request {
            method: head.method.unwrap_or_default().to_owned(),
            path: head
                .path
                .and_then(|path| path.split('?').next())
                .unwrap_or_default()
                .to_owned(),
            authorization: header("authorization").map(str::to_owned),
            body: body.to_vec(),
            received_ns: self.received_ns,
        };
        self.bytes = self.bytes.split_off(end);
        Ok(Some(request))
    }
}

pub async fn serve(
    engine: Rc<Engine>,
    tcp: TcpStream,
    tls: Option<Arc<rustls::ServerConfig>>,
) -> io::Result<()> {
    let (mut link, mut incoming) = (Link::new(tcp)?, Incoming::default());
    if let Some(config) = tls {
        incoming.bytes = link
            .secure(
                rustls::ServerConnection::new(config)
                    .map_err(io::Error::other)?
                    .into(),
            )
            .await?;
        incoming.received_ns = llmload_core::clock::now_ns();
    }
    let (streaming, gone, waker) = Default::default();
    let client = Rc::new(Client {
        link: RefCell::new(link),
        streaming,
        gone,
        waker,
    });
    let result = converse(&engine, &client, incoming).await;
    client.gone.set(true);
    if client.streaming.get() {
        engine.note_lost_client();
    }
    result
}

async fn converse(engine: &Engine, client: &Rc<Client>, mut incoming: Incoming) -> io::Result<()> {
    loop {
        let Some(request) = incoming.take_request()? else {
            poll_fn(|cx| incoming.poll_more(client, cx)).await?;
            continue;
        };
        match routes::answer(engine, client, request) {
            Answer::Whole {
                status,
                content_type,
                body,
            } => {
                let length = body.len();
                let head = format!(
                    "HTTP/1.1 {status} \r\ncontent-type: {content_type}\r\ncontent-length: {length}\r\n\r\n"
                );
                client.write((head + &body).as_bytes()).await?;
            }
            Answer::Streaming => client.streamed(&mut incoming).await?,
            Answer::Endless { opening } => {
                client
                    .write(format!("HTTP/1.1 200 OK\r\n\r\n{opening}").as_bytes())
                    .await?;
                loop {
                    client.write(&vec![b'x'; 1 << 16]).await?;
                    tokio::task::yield_now().await;
                }
            }
        }
    }
}
