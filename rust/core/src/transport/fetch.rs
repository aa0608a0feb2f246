//! One whole request and reply, for discovery, token counts and metrics.

use std::pin::pin;
use std::time::Duration;

use tokio::runtime::Builder;
use tokio::time::timeout;

use crate::clock::now_ns;
use crate::failure::{Failure, Kind};
use crate::transport::link::Link;
use crate::transport::target::Target;
use crate::wire::http::{Head, Response};

/// Holds the token ids of the longest prompt, or the metrics of a large cluster.
const MAX_BODY_BYTES: usize = 64 << 20;
const POLL: Duration = Duration::from_millis(50);

pub struct Fetched {
    pub status: u16,
    pub location: Option<String>,
    pub body: Vec<u8>,
    pub sent_ns: i64,
    pub received_ns: i64,
}

/// Blocks until the reply is whole, asking `carry_on` every 50 ms; its error ends the wait.
pub fn fetch<E>(
    target: &Target,
    path: &str,
    body: Option<&[u8]>,
    time_limit: Duration,
    mut carry_on: impl FnMut() -> Result<(), E>,
) -> Result<Result<Fetched, Failure>, E> {
    let runtime = match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => runtime,
        Err(error) => return Ok(Err(Failure::from_io(&error, Kind::Client))),
    };
    let result = runtime.block_on(async {
        let mut call = pin!(timeout(time_limit, call(target, path, body)));
        loop {
            match timeout(POLL, &mut call).await {
                Ok(Ok(fetched)) => return Ok(fetched),
                Ok(Err(_)) => return Ok(Err(too_slow(time_limit))),
                Err(_) => carry_on()?,
            }
        }
    });
    // A name look-up cannot be cancelled, and must not be waited for.
    runtime.shutdown_background();
    result
}

async fn call(target: &Target, path: &str, body: Option<&[u8]>) -> Result<Fetched, Failure> {
    let mut link = target.connect().await?;
    let head = target.request_head(path, body.map(<[u8]>::len), None);
    link.queue(head.as_bytes()).map_err(broken)?;
    link.queue(body.unwrap_or_default()).map_err(broken)?;
    let sent_ns = now_ns();
    // A server may refuse before it has read the body. Its answer says more than the write's error.
    let _ = link.flush().await;
    let (head, body) = read_response(&mut link).await?;
    Ok(Fetched {
        status: head.status,
        location: head.location,
        body,
        sent_ns,
        received_ns: now_ns(),
    })
}

async fn read_response(link: &mut Link) -> Result<(Head, Vec<u8>), Failure> {
    let mut response = Response::default();
    let mut body = Vec::new();
    while !response.is_done() {
        let mut fed = Ok(());
        let feed = |bytes: &[u8], _| {
            if fed.is_ok() {
                fed = response.feed(bytes, |_, piece| append(&mut body, piece));
            }
        };
        let closed = link.receive(feed).await.map_err(broken)?.is_none();
        fed?;
        if closed && response.may_close() {
            break;
        }
        if closed {
            let message = "the server closed the connection before the reply ended";
            return Err(Kind::CutShort.because(message));
        }
    }
    Ok((response.head, body))
}

fn append(body: &mut Vec<u8>, piece: &[u8]) -> Result<(), Failure> {
    body.extend_from_slice(piece);
    if body.len() > MAX_BODY_BYTES {
        return Err(Kind::Limit.because("the reply passes the limit of 64 MiB"));
    }
    Ok(())
}

fn broken(error: std::io::Error) -> Failure {
    Failure::from_io(&error, Kind::CutShort)
}

fn too_slow(time_limit: Duration) -> Failure {
    let seconds = time_limit.as_secs_f64();
    Kind::Timeout.because(format!("no answer within {seconds} s"))
}
