//! Sockets on a real ring. Where the system refuses one, these have nothing to test.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use super::*;
use crate::clock::now_ns;
use crate::transport::socket::enable_stamps;

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);
/// Several times what the ring's buffers hold together.
const FLOOD_BYTES: usize = 16 << 20;

/// Asked without our own code, so that a fault of that cannot pass for a refusal.
fn is_allowed() -> bool {
    let mut builder = io_uring::IoUring::builder();
    let ring: io::Result<io_uring::IoUring> =
        builder.setup_single_issuer().setup_defer_taskrun().build(1);
    ring.is_ok_and(|ring| ring.submit().is_ok())
}

fn with_ring(test: impl AsyncFnOnce(&Ring)) {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().build().unwrap().block_on(async {
        if !is_allowed() {
            return;
        }
        let (ring, rounds) = Ring::new().unwrap();
        tokio::spawn(rounds);
        let ended = tokio::time::timeout(PATIENCE, test(&ring)).await;
        ring.close();
        ended.expect("it hung");
    });
}

/// Our end, and the peer's.
fn connect(ring: &Ring) -> (RingSocket, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let ours = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    ours.set_nonblocking(true).unwrap();
    enable_stamps(&ours);
    (ring.add(ours).unwrap(), listener.accept().unwrap().0)
}

async fn receive(socket: &mut RingSocket, bytes: &mut Vec<u8>) -> Option<Arrival> {
    let mut keep = |read: &[u8], _| bytes.write_all(read);
    let arrival = poll_fn(|cx| socket.poll_receive(cx, &mut keep)).await;
    arrival.unwrap()
}

async fn receive_all(mut socket: RingSocket) -> Vec<u8> {
    let mut bytes = Vec::new();
    while receive(&mut socket, &mut bytes).await.is_some() {}
    bytes
}

/// Bytes in which any that are lost, repeated or swapped would show.
fn numbered(length: usize) -> Vec<u8> {
    let numbers = (0..length as u32 / 4).map(u32::to_le_bytes);
    numbers.collect::<Vec<_>>().into_flattened()
}

fn send_and_close(mut peer: TcpStream, length: usize) {
    thread::spawn(move || peer.write_all(&numbered(length)));
}

#[test]
fn more_sockets_than_buffers_each_get_all_their_bytes_in_order() {
    const SOCKETS: usize = 300;
    const BYTES: usize = 50_000;
    with_ring(async |ring| {
        let start = |_| {
            let (socket, peer) = connect(ring);
            send_and_close(peer, BYTES);
            tokio::spawn(receive_all(socket))
        };
        for reader in (0..SOCKETS).map(start).collect::<Vec<_>>() {
            assert!(reader.await.unwrap() == numbered(BYTES));
        }
    });
}

#[test]
fn a_flooded_socket_that_is_not_read_starves_no_other_and_loses_nothing() {
    with_ring(async |ring| {
        let (mut neglected, peer) = connect(ring);
        send_and_close(peer, FLOOD_BYTES);
        let mut bytes = Vec::new();
        receive(&mut neglected, &mut bytes).await;

        let (other, peer) = connect(ring);
        send_and_close(peer, FLOOD_BYTES);
        assert!(receive_all(other).await == numbered(FLOOD_BYTES));

        bytes.extend(receive_all(neglected).await);
        assert!(bytes == numbered(FLOOD_BYTES));
    });
}

#[test]
fn a_write_waits_for_room() {
    with_ring(async |ring| {
        let (socket, mut peer) = connect(ring);
        let bytes = numbered(FLOOD_BYTES);
        let mut left = bytes.as_slice();
        while let Ok(written) = socket.try_write(&[IoSlice::new(left)]) {
            left = &left[written..];
        }
        let reader = thread::spawn(move || {
            let mut bytes = vec![0; FLOOD_BYTES];
            peer.read_exact(&mut bytes).map(|()| bytes)
        });
        while !left.is_empty() {
            let written = poll_fn(|cx| socket.poll_write(cx, &[IoSlice::new(left)])).await;
            left = &left[written.unwrap()..];
        }
        assert!(reader.join().unwrap().unwrap() == bytes);
    });
}

#[test]
fn a_socket_that_waits_for_room_can_leave_the_ring() {
    with_ring(async |ring| {
        let (mut socket, _peer) = connect(ring);
        let mut cx = Context::from_waker(std::task::Waker::noop());
        let bytes = numbered(FLOOD_BYTES);
        while socket
            .poll_write(&mut cx, &[IoSlice::new(&bytes)])
            .is_ready()
        {}
        assert!(socket.try_remove().is_none());
        receive(&mut socket, &mut Vec::new()).await;
        assert!(socket.try_remove().is_some());
    });
}

#[test]
fn dropping_a_socket_ends_its_connection_at_once() {
    with_ring(async |ring| {
        let (mut socket, mut peer) = connect(ring);
        peer.write_all(b"a").unwrap();
        receive(&mut socket, &mut Vec::new()).await;
        drop(socket);
        // No round runs while this blocks.
        peer.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(peer.read(&mut [0]).unwrap(), 0);
    });
}

#[test]
fn a_socket_leaves_the_ring_with_no_byte_lost() {
    with_ring(async |ring| {
        let (mut socket, peer) = connect(ring);
        send_and_close(peer, FLOOD_BYTES);
        let mut bytes = Vec::new();
        let mut tcp = loop {
            receive(&mut socket, &mut bytes).await.expect("not the end");
            if let Some(tcp) = socket.try_remove() {
                break tcp;
            }
        };
        tcp.set_nonblocking(false).unwrap();
        tcp.read_to_end(&mut bytes).unwrap();
        assert!(bytes == numbered(FLOOD_BYTES));
    });
}

#[test]
fn bytes_keep_the_time_of_their_arrival_while_they_wait() {
    const WAIT: Duration = Duration::from_millis(20);
    with_ring(async |ring| {
        let (mut socket, mut peer) = connect(ring);
        // The kernel turns stamping on a moment after it is first asked.
        loop {
            let sent_ns = now_ns();
            peer.write_all(b"a").unwrap();
            thread::sleep(WAIT);
            let arrival = receive(&mut socket, &mut Vec::new()).await.unwrap();
            if arrival.by_kernel && arrival.read_ns - arrival.ns > WAIT.as_nanos() as i64 / 2 {
                assert!(arrival.ns > sent_ns - 1_000_000);
                return;
            }
        }
    });
}

#[test]
fn bytes_wake_an_idle_worker_at_once() {
    const PROMPT_NS: i64 = 1_000_000;
    const IN_A_ROW: usize = 4;
    with_ring(async |ring| {
        let (mut socket, mut peer) = connect(ring);
        peer.set_nodelay(true).unwrap();
        thread::spawn(move || {
            while peer.write_all(&now_ns().to_le_bytes()).is_ok() {
                thread::sleep(Duration::from_millis(3));
            }
        });
        // A busy machine only makes this take longer.
        let mut prompt_reads = 0;
        while prompt_reads < IN_A_ROW {
            let mut bytes = Vec::new();
            receive(&mut socket, &mut bytes).await;
            let sent_ns = i64::from_le_bytes(*bytes.first_chunk().unwrap());
            let was_prompt = now_ns() - sent_ns < PROMPT_NS;
            prompt_reads = if was_prompt { prompt_reads + 1 } else { 0 };
        }
    });
}
