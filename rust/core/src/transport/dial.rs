//! Opens a TCP connection to a name, any of whose addresses may be dead.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::timeout;

/// How long an address may be silent before the next is tried beside it, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Dialler {
    /// The address that answered last: later connections skip the look-up and the dead ones.
    address: Mutex<Option<SocketAddr>>,
}

impl Dialler {
    pub async fn dial(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let known = *self.address.lock();
        if let Some(address) = known
            && let Ok(tcp) = TcpStream::connect(address).await
        {
            return Ok(tcp);
        }
        let tcp = first_to_answer(lookup_host((host, port)).await?.collect()).await?;
        *self.address.lock() = tcp.peer_addr().ok();
        Ok(tcp)
    }

    /// After a wait in vain, the next connection tries every address.
    pub fn forget(&self) {
        self.address.lock().take();
    }
}

async fn first_to_answer(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut untried = addresses.into_iter();
    let mut tries = JoinSet::new();
    let mut first_error = None;
    loop {
        if let Some(address) = untried.next() {
            tries.spawn(TcpStream::connect(address));
        }
        match timeout(HEAD_START, tries.join_next()).await {
            Ok(Some(ended)) => match ended? {
                Ok(tcp) => return Ok(tcp),
                Err(error) => first_error = first_error.or(Some(error)),
            },
            Ok(None) => break,
            Err(_) => {}
        }
    }
    Err(first_error.unwrap_or_else(|| io::Error::other("the name has no address")))
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpSocket;
    use tokio::runtime::Builder;

    use super::*;

    fn bound() -> (TcpSocket, SocketAddr) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let address = socket.local_addr().unwrap();
        (socket, address)
    }

    #[test]
    fn addresses_that_refuse_or_stay_silent_are_passed_over() {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let (_not_listening, refusing) = bound();
            let (socket, silent) = bound();
            let _never_accepting = socket.listen(1).unwrap();
            // With its queue full, a listener answers no more.
            let mut queued = Vec::new();
            while let Ok(Ok(tcp)) = timeout(HEAD_START, TcpStream::connect(silent)).await {
                queued.push(tcp);
            }
            let (socket, live) = bound();
            let _listening = socket.listen(8).unwrap();

            let tcp = first_to_answer(vec![refusing, silent, live]).await.unwrap();
            assert_eq!(tcp.peer_addr().unwrap(), live);
            assert!(first_to_answer(vec![refusing]).await.is_err());

            let dialler = Dialler {
                address: Mutex::new(Some(refusing)),
            };
            dialler.dial("127.0.0.1", live.port()).await.unwrap();
            assert_eq!(*dialler.address.lock(), Some(live));
        });
    }
}
