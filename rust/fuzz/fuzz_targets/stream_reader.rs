//! No bytes may panic the stream reader, and how they are cut into reads may change nothing.
#![no_main]

use llmload_core::clock::Arrival;
use llmload_core::wire::reply::{Observed, Reply};

const OPENINGS: [&str; 4] = [
    "",
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n",
    "HTTP/1.1 200 OK\r\n\r\n",
    // With a chunk already read, the fast parser has a shape to match.
    "HTTP/1.1 200 OK\r\n\r\ndata: {\"choices\":[{\"text\":\"a\",\"token_ids\":[1]}],\"usage\":{\"completion_tokens\":1}}\n\n",
];

fn read(opening: &str, bytes: &[u8], piece: usize) -> Observed {
    let mut reply = Reply::new(true, 16);
    for bytes in [opening.as_bytes()].into_iter().chain(bytes.chunks(piece)) {
        reply.feed(bytes, Arrival::default());
    }
    reply.close(None);
    reply.into_observed(1.5)
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let [choice, bytes @ ..] = data {
        let opening = OPENINGS[usize::from(choice % 4)];
        assert_eq!(
            read(opening, bytes, usize::MAX),
            read(opening, bytes, 1 + usize::from(choice / 4))
        );
    }
});
