//! The records that wait to be taken. They leave only after their texts are made fit to store.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::record::Record;
use crate::record::sanitize::sanitize;
use crate::request::{Request, length_of};

/// Bounds on one batch, which keep the memory of whoever reads it flat.
const BATCH_CHUNKS: usize = 100_000;
const BATCH_RECORDS: usize = 4096;
/// This one keeps a batch of failures quick to take.
const BATCH_REQUEST_BYTES: usize = 32 << 20;

struct Filed {
    record: Record,
    /// Kept where the server's words may echo it. The search for an echo reads the whole prompt,
    /// so it is left to the thread that takes the record, where it delays no stream.
    request: Option<Request>,
}

impl Filed {
    fn body(&self) -> Option<Vec<&[u8]>> {
        Some(self.request.as_ref()?.body(self.record.ticket.request_id))
    }

    fn into_sanitized(mut self, secrets: &[String]) -> Record {
        let body = self.body().map(|slices| slices.concat());
        sanitize(&mut self.record.seen, body.as_deref(), secrets);
        self.record
    }
}

#[derive(Default)]
pub struct RecordQueue(Mutex<VecDeque<Filed>>);

impl RecordQueue {
    pub fn file(&self, record: Record, request: &Request) {
        let failure = record.seen.failure.as_ref();
        let quotes_server = failure.is_some_and(|failure| failure.quote_start.is_some());
        let request = quotes_server.then(|| request.clone());
        self.0.lock().push_back(Filed { record, request });
    }

    /// When the record that has waited longest ended.
    pub fn oldest_end_ns(&self) -> Option<i64> {
        Some(self.0.lock().front()?.record.end_ns)
    }

    /// The oldest records, as many as make one batch.
    pub fn take(&self, secrets: &[String]) -> Vec<Record> {
        let batch: Vec<_> = {
            let mut queue = self.0.lock();
            let length = batch_length(&queue);
            queue.drain(..length).collect()
        };
        let sanitized = batch.into_iter().map(|filed| filed.into_sanitized(secrets));
        sanitized.collect()
    }
}

fn batch_length(queue: &VecDeque<Filed>) -> usize {
    let mut chunks = 0;
    let mut request_bytes = 0;
    for (length, filed) in (1..).zip(queue) {
        chunks += filed.record.seen.chunk_ns.len();
        request_bytes += filed.body().map_or(0, |slices| length_of(&slices));
        if length == BATCH_RECORDS || chunks >= BATCH_CHUNKS || request_bytes >= BATCH_REQUEST_BYTES
        {
            return length;
        }
    }
    queue.len()
}
