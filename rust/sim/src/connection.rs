//! One connection's task: it reads a request, sees its answer sent, and reads the next.

use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use llmload_core::clock::now_ns;
use llmload_core::transport::link::Link;
use rustls::{ServerConfig, ServerConnection};
use tokio::net::TcpStream;

use crate::answer::Answer;
use crate::client::Client;
use crate::deployment::Deployment;
use crate::request::Incoming;
use crate::routes;

const ENDLESS_WRITE_BYTES: usize = 1 << 16;

/// With no `replica`, each request goes to the next.
pub async fn serve(
    deployment: Rc<Deployment>,
    replica: Option<usize>,
    tcp: TcpStream,
    tls: Option<Arc<ServerConfig>>,
) -> io::Result<()> {
    let mut link = Link::new(tcp)?;
    let mut incoming = Incoming::default();
    if let Some(config) = tls {
        let session = ServerConnection::new(config).map_err(io::Error::other)?;
        incoming.bytes = link.secure(session.into()).await?;
        incoming.received_ns = now_ns();
    }
    let client = Rc::new(Client::new(link));
    let result = answer_requests(&deployment, replica, &client, incoming).await;
    client.gone.set(true);
    if client.awaits_tokens.get() {
        deployment
            .engines()
            .for_each(|engine| engine.note_lost_client());
    }
    result
}

async fn answer_requests(
    deployment: &Deployment,
    replica: Option<usize>,
    client: &Rc<Client>,
    mut incoming: Incoming,
) -> io::Result<()> {
    loop {
        let Some(request) = incoming.take_request()? else {
            poll_fn(|cx| incoming.poll_more(client, cx)).await?;
            continue;
        };
        let replica = &deployment.replicas[replica.unwrap_or_else(|| deployment.next_replica())];
        match routes::answer(deployment, replica, client, request) {
            Answer::Whole {
                status,
                content_type,
                body,
            } => {
                let length = body.len();
                let response = format!(
                    "HTTP/1.1 {status} \r\n\
                     content-type: {content_type}\r\n\
                     content-length: {length}\r\n\r\n{body}"
                );
                client.write(response.as_bytes()).await?;
            }
            Answer::Generated => await_reply(client, &mut incoming).await?,
            Answer::Dropped(after) => {
                tokio::time::sleep(after).await;
                return Ok(());
            }
            Answer::Endless { opening } => return write_for_ever(client, opening).await,
        }
    }
}

/// It keeps reading meanwhile, to fail if the client leaves.
async fn await_reply(client: &Client, incoming: &mut Incoming) -> io::Result<()> {
    poll_fn(|cx| {
        let sent = client.poll_reply_sent(cx);
        if sent.is_pending() {
            while incoming.poll_more(client, cx)?.is_ready() {}
        }
        sent
    })
    .await
}

async fn write_for_ever(client: &Client, opening: &str) -> io::Result<()> {
    let start = format!("HTTP/1.1 200 OK\r\n\r\n{opening}");
    client.write(start.as_bytes()).await?;
    let filler = vec![b'x'; ENDLESS_WRITE_BYTES];
    loop {
        client.write(&filler).await?;
        tokio::task::yield_now().await;
    }
}
