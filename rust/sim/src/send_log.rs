//! When each chunk of one reply was sent: the truth that a client's times are checked against.

use std::fs::File;
use std::io::Write;
use std::rc::Rc;

use llmload_core::clock::now_ns;

/// Dropping it writes its line.
pub struct SendLog {
    file: Rc<File>,
    id: String,
    received_ns: i64,
    sent_ns: Vec<i64>,
}

impl SendLog {
    pub fn new(file: Rc<File>, id: String, received_ns: i64) -> Self {
        Self {
            file,
            id,
            received_ns,
            sent_ns: Vec::new(),
        }
    }

    pub fn note_sending(&mut self, chunks: usize) {
        // Room is made first, so that nothing slow lies between the time and the write.
        self.sent_ns.reserve(chunks + 1);
        self.sent_ns.resize(self.sent_ns.len() + chunks, now_ns());
    }
}

impl Drop for SendLog {
    fn drop(&mut self) {
        let Self {
            id, received_ns, ..
        } = &*self;
        let times = serde_json::to_string(&self.sent_ns).unwrap_or_default();
        let line = format!(r#"{{"id":"{id}","received_ns":{received_ns},"sent_ns":{times}}}"#);
        // A full disk costs the log its line, and the clients nothing.
        let _ = self.file.as_ref().write_all((line + "\n").as_bytes());
    }
}
