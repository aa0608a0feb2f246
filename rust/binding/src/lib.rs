//! `llmload._core`: converts arguments, lets go of the GIL and calls the core or the simulator.

mod jobs;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_pyarrow::PyArrowType;
use llmload_core::driver;
use llmload_core::failure::Failure;
use llmload_core::panics::{self, Panic};
use llmload_core::record::batch::{Origin, to_batch};
use llmload_core::transport::fetch::fetch;
use llmload_core::transport::target::Target;
use llmload_sim::pace::{Pace, Work};
use pyo3::exceptions::{PyException, PyValueError};
use pyo3::prelude::*;

use crate::jobs::{Album, Block, Image, Prose, job_of};

/// It keeps the requests' state on huge pages. A token touches that state once in 20 ms, by when
/// it has left the TLB.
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

fn transport_error(failure: Failure) -> PyErr {
    TransportError::new_err((failure.kind.name(), failure.message))
}

fn core_error(panic: Panic) -> PyErr {
    CoreError::new_err(panic.to_string())
}

fn from_json<T: serde::de::DeserializeOwned>(json: &str) -> PyResult<T> {
    serde_json::from_str(json).map_err(|error| PyValueError::new_err(error.to_string()))
}

/// A negative time means no wait, and one too large for a `Duration` means no limit.
fn time_limit(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX)
}

/// A thread that outlives the interpreter has no signals to check.
fn check_signals() -> PyResult<()> {
    Python::try_attach(|py| py.check_signals()).unwrap_or(Ok(()))
}

/// Status, location, body, and the times of sending and of receiving.
type FetchedFields = (u16, Option<String>, Vec<u8>, i64, i64);

#[pyclass(frozen, module = "llmload._core")]
struct Client(Arc<Target>);

#[pymethods]
impl Client {
    #[new]
    fn new(spec: &str) -> PyResult<Self> {
        let target = Target::new(from_json(spec)?).map_err(transport_error)?;
        Ok(Self(Arc::new(target)))
    }

    #[getter]
    fn get_sends_false_counts(&self) -> bool {
        self.0.sends_false_counts.load(Relaxed)
    }

    fn note_false_counts(&self) {
        self.0.sends_false_counts.store(true, Relaxed);
    }

    fn fetch(
        &self,
        py: Python,
        path: &str,
        body: Option<&str>,
        timeout_s: f64,
    ) -> PyResult<FetchedFields> {
        let body = body.map(str::as_bytes);
        let call = || fetch(&self.0, path, body, time_limit(timeout_s), check_signals);
        let unless_interrupted = py.detach(|| panics::catch(call)).map_err(core_error)?;
        let reply = unless_interrupted?.map_err(transport_error)?;
        Ok((
            reply.status,
            reply.location,
            reply.body,
            reply.sent_ns,
            reply.received_ns,
        ))
    }
}

#[pyclass(frozen, module = "llmload._core")]
struct Driver(driver::Driver);

#[pymethods]
impl Driver {
    #[new]
    fn new(clients: Vec<PyRef<Client>>, load: &str) -> PyResult<Self> {
        if clients.is_empty() {
            return Err(PyValueError::new_err("a load needs a server"));
        }
        let targets = clients.iter().map(|client| client.0.clone()).collect();
        let driver = driver::Driver::new(targets, from_json(load)?)?;
        Ok(Self(driver))
    }

    fn submit(&self, job: &Bound<PyAny>) -> PyResult<i64> {
        Ok(self.0.submit(job_of(job)?))
    }

    fn close(&self) {
        self.0.close();
    }

    fn begin(&self) {
        self.0.begin();
    }

    fn start_at(&self, ns: i64) {
        self.0.start_at(ns);
    }

    fn waive_min_requests(&self) {
        self.0.waive_min_requests();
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
        let ended = py.detach(|| self.0.wait(time_limit(timeout_s)));
        ended.map_err(|error| match error {
            driver::Error::Io(error) => error.into(),
            driver::Error::Panic(panic) => core_error(panic),
        })
    }

    fn meter(&self) -> HashMap<&'static str, i64> {
        self.0.meter()
    }

    /// A load that has a tokenizer needs `count_tokens`.
    #[pyo3(signature = (count_tokens=None))]
    fn take(
        &self,
        py: Python,
        count_tokens: Option<Py<PyAny>>,
    ) -> PyResult<Option<PyArrowType<RecordBatch>>> {
        let count_tokens = count_tokens.unwrap_or_else(|| py.None());
        let count = |text: &str| -> PyResult<i64> {
            Python::attach(|py| count_tokens.call1(py, (text,))?.extract(py))
        };
        let batch = py.detach(|| self.0.take(count)).map_err(core_error)??;
        Ok(batch.map(PyArrowType))
    }
}

#[pyfunction]
fn now_ns() -> i64 {
    llmload_core::clock::now_ns()
}

/// An empty batch, for its schema.
#[pyfunction]
fn no_records() -> PyArrowType<RecordBatch> {
    PyArrowType(to_batch(&Origin::default(), &[]))
}

#[pyfunction]
fn start_simulator(config: &str) -> PyResult<Vec<u16>> {
    Ok(llmload_sim::start(from_json(config)?)?)
}

/// The simulator's decode step times for a batch, with no waiting.
#[pyfunction]
fn simulated_steps_ns(speeds: &str, decoding: usize, steps: usize) -> PyResult<Vec<i64>> {
    let mut pace = Pace::new(from_json(speeds)?);
    let work = Work {
        decoding,
        ..Work::default()
    };
    Ok((0..steps).map(|_| pace.step_ns(work)).collect())
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::{
        Album, Block, Client, CoreError, Driver, Image, Prose, TransportError, no_records, now_ns,
        simulated_steps_ns, start_simulator,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
