//! `llmload._core`: converts arguments, lets go of the GIL and calls the core or the simulator.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_pyarrow::PyArrowType;
use llmload_core::failure::Failure;
use llmload_core::load::{Intent, Job, Turn};
use llmload_core::panics::{self, Panic};
use llmload_core::transport::target::Target;
use llmload_core::{driver, transport::fetch};
use llmload_sim::pace::{Pace, Work};
use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

/// It keeps the streams' state on huge pages. A token touches that state once in 20 ms, when it has left the TLB.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pyo3::create_exception!(
    llmload._core,
    TransportError,
    PyException,
    "Its arguments are a kind and a message."
);

pyo3::create_exception!(
    llmload._core,
    CoreError,
    PyException,
    "The core panicked: a bug in llmload."
);

fn core_error(panic: Panic) -> PyErr {
    CoreError::new_err(panic.to_string())
}

fn transport_error(failure: Failure) -> PyErr {
    TransportError::new_err((failure.kind.name(), failure.message))
}

fn from_json<T: serde::de::DeserializeOwned>(json: &str) -> PyResult<T> {
    serde_json::from_str(json).map_err(|error| PyValueError::new_err(error.to_string()))
}

/// Status, location, body, and the times of sending and of receiving.
type Fetched = (u16, Option<String>, Vec<u8>, i64, i64);
/// Path, body pieces, think time, and the intended prompt, cached and output tokens, and `max_tokens`.
type TurnFields = (
    String,
    Vec<PyBackedStr>,
    i64,
    Option<i32>,
    Option<i32>,
    Option<i32>,
    i64,
);

#[pyclass(frozen, module = "llmload._core")]
struct Client(Arc<Target>);

#[pymethods]
impl Client {
    #[new]
    fn new(spec: &str) -> PyResult<Self> {
        Ok(Self(Arc::new(
            Target::new(from_json(spec)?).map_err(transport_error)?,
        )))
    }

    fn fetch(
        &self,
        py: Python,
        path: &str,
        body: Option<&str>,
        timeout_s: f64,
    ) -> PyResult<Fetched> {
        let (body, timeout) = (body.map(str::as_bytes), Duration::from_secs_f64(timeout_s));
        // A thread that outlives the interpreter has no signals to check.
        let check_signals = || Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()));
        let got = py
            .detach(|| panics::catch(|| fetch::fetch(&self.0, path, body, timeout, check_signals)))
            .map_err(core_error)??
            .map_err(transport_error)?;
        Ok((
            got.status,
            got.location,
            got.body,
            got.sent_ns,
            got.received_ns,
        ))
    }
}

#[pyclass(frozen, module = "llmload._core")]
struct Driver(driver::Driver);

#[pymethods]
impl Driver {
    #[new]
    fn new(client: &Client, load: &str) -> PyResult<Self> {
        Ok(Self(driver::Driver::new(
            client.0.clone(),
            from_json(load)?,
        )?))
    }

    fn submit(&self, offset_ns: Option<i64>, turns: Vec<TurnFields>) {
        let turn = |(
            path,
            pieces,
            think_ns,
            prompt_tokens,
            cached_tokens,
            output_tokens,
            max_tokens,
        ): TurnFields| Turn {
            path,
            pieces: pieces
                .iter()
                .map(|piece| piece.as_bytes().to_vec())
                .collect(),
            think_ns,
            max_tokens,
            intent: Intent {
                prompt_tokens,
                cached_tokens,
                output_tokens,
            },
        };
        self.0.submit(Job {
            offset_ns,
            turns: turns.into_iter().map(turn).collect(),
        });
    }

    fn close(&self) {
        self.0.close();
    }

    fn begin(&self) {
        self.0.begin();
    }

    fn set_workers(&self, workers: usize) {
        self.0.set_workers(workers);
    }

    fn stop_sending(&self) {
        self.0.stop_sending();
    }

    fn cancel(&self) {
        self.0.cancel();
    }

    fn wait(&self, py: Python, timeout_s: f64) -> PyResult<bool> {
        py.detach(|| self.0.wait(Duration::from_secs_f64(timeout_s)))
            .map_err(|error| match error {
                driver::Error::Io(error) => error.into(),
                driver::Error::Panic(panic) => core_error(panic),
            })
    }

    fn meter(&self) -> HashMap<&'static str, i64> {
        self.0.meter().read().into_iter().collect()
    }

    fn take(&self, py: Python) -> PyResult<Option<PyArrowType<RecordBatch>>> {
        Ok(py
            .detach(|| panics::catch(|| self.0.take()))
            .map_err(core_error)?
            .map(PyArrowType))
    }
}

#[pyfunction]
fn now_ns() -> i64 {
    llmload_core::clock::now_ns()
}

/// An empty batch, for its schema.
#[pyfunction]
fn no_records() -> PyArrowType<RecordBatch> {
    PyArrowType(llmload_core::record::to_batch("", &[], &[]))
}

#[pyfunction]
fn start_simulator(config: &str) -> PyResult<u16> {
    Ok(llmload_sim::start(from_json(config)?)?)
}

/// The simulator's decode step times for a batch, with no waiting.
#[pyfunction]
fn simulated_steps_ns(speeds: &str, decoding: usize, steps: usize) -> PyResult<Vec<i64>> {
    let mut pace = Pace::new(from_json(speeds)?);
    Ok((0..steps)
        .map(|_| {
            pace.step_ns(Work {
                decoding,
                ..Work::default()
            })
        })
        .collect())
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::{
        Client, CoreError, Driver, TransportError, no_records, now_ns, simulated_steps_ns,
        start_simulator,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
