//! Whole loads against a scripted server. They assert nothing that a busy machine can change.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use arrow_array::cast::AsArray;
use serde_json::json;

use super::*;
use crate::load::{Intent, Turn};

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);
const HEAD: &str = "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n";
const TOKEN: &str = "data: {\"choices\":[{\"text\":\"the vault opens at noon\"}]}\n\n";
const FINISH: &str = "data: {\"choices\":[{\"finish_reason\":\"stop\"}]}\n\n";

/// Answers one request, given its body.
type Script = fn(&str, &mut TcpStream) -> io::Result<()>;

fn complete(_body: &str, socket: &mut TcpStream) -> io::Result<()> {
    write!(socket, "{HEAD}{TOKEN}{FINISH}")
}

fn hang_after_a_token(_body: &str, socket: &mut TcpStream) -> io::Result<()> {
    write!(socket, "{HEAD}{TOKEN}")?;
    socket.read_exact(&mut [0])
}

fn answer(mut socket: TcpStream, script: Script) -> io::Result<()> {
    let mut reader = BufReader::new(&socket);
    let mut length = 0;
    for line in (&mut reader).lines() {
        let line = line?;
        if let Some(value) = line.strip_prefix("Content-Length: ") {
            length = value.parse().unwrap();
        }
        if line.is_empty() {
            break;
        }
    }
    let body = io::read_to_string(reader.take(length))?;
    script(&body, &mut socket)
}

fn serve(script: Script) -> Arc<Target> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let spec = json!({
        "host": "127.0.0.1",
        "port": listener.local_addr().unwrap().port(),
        "authority": "test",
        "tls": false,
        "headers": "Host: test\r\n",
        "insecure": false,
        "secrets": [],
    });
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            thread::spawn(move || answer(socket, script));
        }
    });
    let spec = serde_json::from_value(spec).unwrap();
    Arc::new(Target::new(spec).unwrap())
}

fn load(cell_id: &str) -> Load {
    Load {
        cell_id: cell_id.to_owned(),
        first_request_id: 0,
        streams: Some(1),
        repeat: false,
        scheduled: false,
        connections: 1,
        warmup_ns: 0,
        send_for_ns: None,
        min_requests: 0,
        max_requests: None,
        timeout_ns: i64::MAX,
        tokens_per_chunk: 1.0,
        has_tokenizer: false,
        workers: 1,
        max_workers: 1,
    }
}

/// The same load on each kind of runtime and each kind of send loop.
fn every_kind_of_load(cell_id: &str) -> [Load; 4] {
    let kinds = [(1, false), (1, true), (3, false), (3, true)];
    kinds.map(|(max_workers, scheduled)| Load {
        max_workers,
        scheduled,
        ..load(cell_id)
    })
}

fn take(driver: &Driver) -> Result<Option<RecordBatch>, Panic> {
    let no_tokenizer = |_: &str| Err(());
    driver.take(no_tokenizer).map(Result::unwrap)
}

/// Each turn's prompt holds the replies before it.
fn conversation(turns: usize) -> Job {
    let turn = |earlier_turns| {
        let mut pieces = vec![br#"{"prompt":"Tell me a secret. "#.to_vec()];
        pieces.extend(vec![b" Go on. ".to_vec(); earlier_turns]);
        pieces[earlier_turns].extend(br#""}"#);
        Turn {
            path: "/v1/completions".to_owned(),
            pieces,
            think_ns: 0,
            intent: Intent::default(),
            max_tokens: 1,
        }
    };
    Job {
        turns: (0..turns).map(turn).collect(),
        ..Job::default()
    }
}

fn start(script: Script, load: Load, jobs: &[Job]) -> Driver {
    let driver = Driver::new(serve(script), load).unwrap();
    for job in jobs {
        driver.submit(job.clone());
    }
    driver.begin();
    driver
}

fn run(script: Script, load: Load, jobs: &[Job]) -> Driver {
    let driver = start(script, load, jobs);
    driver.close();
    assert!(driver.wait(PATIENCE).unwrap());
    driver
}

fn texts<'a>(batch: &'a RecordBatch, column: &str) -> Vec<&'a str> {
    let values = batch[column].as_string::<i32>().iter();
    values.map(Option::unwrap_or_default).collect()
}

fn assert_panics_once(driver: &Driver, place: &str) {
    let Err(Error::Panic(panic)) = driver.wait(PATIENCE) else {
        panic!("no panic of the {place} was reported");
    };
    assert!(panic.to_string().ends_with(place), "{panic}");
    assert!(driver.wait(PATIENCE).unwrap());
}

#[test]
fn the_meter_counts_conversations_apart_from_their_turns() {
    for load in every_kind_of_load("cell") {
        let driver = run(
            complete,
            load,
            &[conversation(3), conversation(0), conversation(1)],
        );
        let meter = driver.meter();
        assert_eq!(meter.conversations.get(), 2);
        assert_eq!(meter.completed.get(), 4);
        assert_eq!(meter.ended_tokens.get(), 4);
        assert!(meter.cpu.used_ns() > 0);
        assert_eq!(take(&driver).unwrap().unwrap().num_rows(), 4);
        assert!(take(&driver).unwrap().is_none());
    }
}

#[test]
fn records_can_be_taken_while_another_thread_waits() {
    let driver = start(complete, load("cell"), &[conversation(1)]);
    thread::scope(|scope| {
        let waiter = scope.spawn(|| driver.wait(PATIENCE).unwrap());
        while take(&driver).unwrap().is_none() && !waiter.is_finished() {
            thread::yield_now();
        }
        driver.close();
        assert!(waiter.join().unwrap());
    });
}

#[test]
fn a_panic_outside_a_request_ends_the_load() {
    for place in ["driver", "watcher", "opener", "schedule"] {
        for load in every_kind_of_load(place) {
            let driver = start(hang_after_a_token, load, &[conversation(1)]);
            assert_panics_once(&driver, place);
        }
    }
}

#[test]
fn a_request_that_panics_is_a_client_error_and_ends_the_load() {
    let cases: [(&str, Script); 2] = [("request", hang_after_a_token), ("record", complete)];
    for (place, script) in cases {
        for load in every_kind_of_load(place) {
            let driver = start(script, load, &[conversation(1)]);
            assert_panics_once(&driver, place);
            let batch = take(&driver).unwrap().unwrap();
            assert_eq!(texts(&batch, "outcome"), ["error"]);
            assert_eq!(texts(&batch, "error_kind"), ["client"]);
        }
    }
}

#[test]
fn a_panic_in_take_is_an_error() {
    let driver = run(complete, load("taker"), &[]);
    assert!(take(&driver).is_err());
}

#[test]
fn a_cancelled_request_is_no_error() {
    for load in every_kind_of_load("cell") {
        let driver = start(hang_after_a_token, load, &[conversation(1)]);
        while driver.meter().tokens.get() == 0 {
            assert!(!driver.wait(Duration::from_millis(1)).unwrap());
        }
        assert_eq!(driver.meter().ended_tokens.get(), 0);
        driver.cancel();
        assert!(driver.wait(PATIENCE).unwrap());
        let batch = take(&driver).unwrap().unwrap();
        assert_eq!(texts(&batch, "outcome"), ["cancelled"]);
    }
}

#[test]
fn an_endless_reply_fails_at_its_bound() {
    let endless: Script = |_, socket| {
        socket.write_all(HEAD.as_bytes())?;
        loop {
            socket.write_all(TOKEN.as_bytes())?;
        }
    };
    let driver = run(endless, load("cell"), &[conversation(1)]);
    let batch = take(&driver).unwrap().unwrap();
    assert_eq!(texts(&batch, "error_kind"), ["limit"]);
}

#[test]
fn neither_an_echoed_prompt_nor_its_history_is_stored() {
    let refuse_the_second_turn: Script = |body, socket| {
        if !body.contains("vault") {
            return complete(body, socket);
        }
        write!(socket, "HTTP/1.1 400 Bad\r\n\r\ncannot read {body}")
    };
    let driver = run(refuse_the_second_turn, load("cell"), &[conversation(2)]);
    let batch = take(&driver).unwrap().unwrap();
    let expected = r#"HTTP 400: cannot read {"prompt":"<prompt>. "}"#;
    assert_eq!(texts(&batch, "error"), ["", expected]);
}
