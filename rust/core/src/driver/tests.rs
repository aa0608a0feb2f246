//! Whole loads against a scripted server. They assert nothing that a busy machine can change.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use arrow_array::cast::AsArray;
use serde_json::json;

use super::*;
use crate::load::{Intent, Piece, Turn};
use crate::share::Share;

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
        share: Share::WHOLE,
        starts_with_others: false,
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
        may_use_ring: true,
        max_connections: None,
    }
}

/// The same load with one worker and several, each kind of send loop and each way of reading.
fn every_kind_of_load(cell_id: &str) -> impl Iterator<Item = Load> {
    let kinds = [(1, false), (1, true), (3, false), (3, true)];
    kinds.into_iter().flat_map(|(workers, scheduled)| {
        [true, false].map(|may_use_ring| Load {
            workers,
            max_workers: workers,
            scheduled,
            may_use_ring,
            ..load(cell_id)
        })
    })
}

fn take(driver: &Driver) -> Result<Option<RecordBatch>, Panic> {
    let no_tokenizer = |_: &str| Err(());
    driver.take(no_tokenizer).map(Result::unwrap)
}

/// Each turn's prompt holds the replies before it.
fn conversation(turns: usize) -> Job {
    let turn = |earlier_turns| {
        let text = |text: &str| Piece::Text(text.into());
        let mut body = vec![text(r#"{"prompt":"Tell me a secret. "#)];
        body.extend((0..earlier_turns).flat_map(|turn| [Piece::Reply(turn), text(" Go on. ")]));
        body.push(text(r#""}"#));
        Turn {
            api: Default::default(),
            model: None,
            route: "/v1/completions".to_owned(),
            base: None,
            body,
            think_ns: 0,
            intent: Intent::default(),
            max_tokens: 1,
            branches: Vec::new(),
        }
    };
    Job {
        turns: (0..turns).map(turn).collect(),
        offset_ns: None,
        routing_key: None,
        copies: 1,
        turns_before: 0,
    }
}

fn start(script: Script, load: Load, jobs: &[Job]) -> Driver {
    let driver = Driver::new(vec![serve(script)], load).unwrap();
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
        assert_eq!(meter["conversations"], 2);
        assert_eq!(meter["completed"], 4);
        assert_eq!(meter["ended_tokens"], 4);
        assert!(meter["cpu_ns"] > 0);
        let batches = std::iter::from_fn(|| take(&driver).unwrap());
        assert_eq!(batches.map(|batch| batch.num_rows()).sum::<usize>(), 4);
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
        while driver.meter()["tokens"] == 0 {
            assert!(!driver.wait(Duration::from_millis(1)).unwrap());
        }
        assert_eq!(driver.meter()["ended_tokens"], 0);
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

#[test]
fn a_job_is_sent_as_often_as_its_copies_and_the_stop_rule_allow() {
    for (copies, max_requests, expected) in [(7, None, 7), (u64::MAX, Some(20), 20)] {
        for load in every_kind_of_load("cell") {
            let job = Job {
                copies,
                ..conversation(1)
            };
            let load = Load {
                streams: Some(4),
                max_requests,
                ..load
            };
            let meter = run(complete, load, &[job]).meter();
            assert_eq!(meter["completed"], expected);
            assert_eq!(meter["conversations"], expected);
        }
    }
}

#[test]
fn a_new_worker_takes_over_its_share_of_the_open_requests() {
    const STREAMS: usize = 6;
    let drip: Script = |_, socket| {
        socket.write_all(HEAD.as_bytes())?;
        loop {
            socket.write_all(TOKEN.as_bytes())?;
            thread::sleep(Duration::from_millis(2));
        }
    };
    for may_use_ring in [true, false] {
        let load = Load {
            streams: Some(STREAMS),
            max_workers: 3,
            may_use_ring,
            ..load("cell")
        };
        let mut job = conversation(1);
        job.copies = STREAMS as u64;
        job.turns[0].max_tokens = 1_000_000;
        let driver = start(drip, load, &[job]);
        let decoding = || {
            let workers = driver.shared.crew.working().iter();
            workers.map(|worker| worker.heart.decoding.get())
        };
        let wait_until = |is_so: &dyn Fn() -> bool| {
            let began = std::time::Instant::now();
            while !is_so() {
                assert!(!driver.wait(Duration::from_millis(1)).unwrap());
                assert!(began.elapsed() < PATIENCE);
            }
        };
        wait_until(&|| decoding().eq([6]));
        driver.set_workers(3);
        wait_until(&|| decoding().eq([2, 2, 2]));
        for worker in driver.shared.crew.working() {
            let before = worker.counts.tokens.get();
            wait_until(&|| worker.counts.tokens.get() > before);
        }
        driver.cancel();
        assert!(driver.wait(PATIENCE).unwrap());
        let meter = driver.meter();
        assert_eq!((meter["started"], meter["failed"]), (6, 0));
        assert_eq!(meter["ended_tokens"], meter["tokens"]);
    }
}
