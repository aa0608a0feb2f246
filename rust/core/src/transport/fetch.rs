//! One whole request and reply, for discovery, token counts and metrics.

use std::time::Duration;

use crate::clock::now_ns;
use crate::failure::{Failure, Kind};
use crate::transport::target::Target;
use crate::wire::http::Response;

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
    timeout: Duration,
    mut carry_on: impl FnMut() -> Result<(), E>,
) -> Result<Result<Fetched, Failure>, E> {
    let runtime = match tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
    {
        Ok(runtime) => runtime,
        Err(error) => return Ok(Err(Failure::from_io(&error, Kind::Client))),
    };
    let result = runtime.block_on(async {
        let mut call = std::pin::pin!(tokio::time::timeout(timeout, call(target, path, body)));
        let too_slow =
            |_| Err(Kind::Timeout.because(format!("no answer within {} s", timeout.as_secs_f64())));
        loop {
            match tokio::time::timeout(POLL, &mut call).await {
                Ok(result) => return Ok(result.unwrap_or_else(too_slow)),
                Err(_) => carry_on()?,
            }
        }
    });
    // A name look-up cannot be cancelled, and must not be waited for.
    runtime.shutdown_background();
    result
}

async fn call(target: &Target, path: &str, body: Option<&[u8]>) -> Result<Fetched, Failure> {
    let broken = |error| Failure::from_io(&error, Kind::CutShort);
    let mut link = target.connect().await?;
    link.queue(target.request_head(path, body.map(<[u8]>::len)).as_bytes())
        .map_err(broken)?;
    link.queue(body.unwrap_or_default()).map_err(broken)?;
    let sent_ns = now_ns();
    // A server may refuse before it has read the whole body; its answer says more than the write's error.
    let _ = link.flush().await;
    let (mut response, mut body, mut fed) = (Response::default(), Vec::new(), Ok(()));
    let mut keep = |_: &_, piece: &[u8]| {
        body.extend_from_slice(piece);
        if body.len() > MAX_BODY_BYTES {
            Err(Kind::Limit.because("the reply passes the limit of 64 MiB"))
        } else {
            Ok(())
        }
    };
    while !response.is_done() {
        let sink =
            |bytes: &[u8], _| fed = fed.clone().and_then(|()| response.feed(bytes, &mut keep));
        let closed = link.receive(sink).await.map_err(broken)?.is_none();
        fed.clone()?;
        match (closed, response.may_close()) {
            (true, true) => break,
            (true, false) => {
                return Err(Kind::CutShort
                    .because("the server closed the connection before the reply ended"));
            }
            _ => {}
        }
    }
    Ok(Fetched {
        status: response.head.status,
        location: response.head.location,
        body,
        sent_ns,
        received_ns: now_ns(),
    })
}
