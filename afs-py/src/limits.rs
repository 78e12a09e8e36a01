//! The size and depth of what a caller passes, found without copying any of its text.

use afs::Error;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use crate::bridge::raise;

/// As much as the command line reads of a JSON document.
const MAX_BYTES: usize = 128 << 20;
/// A result with the deepest plan fits, and Python's own JSON writer is still within its recursion limit.
const MAX_DEPTH: usize = 500;
/// What any value counts for, so that lists that share their items cannot take for ever.
const VALUE_BYTES: usize = 8;

/// Refuses a value that is too large or too deep, or that holds itself.
#[pyfunction]
pub(crate) fn check_size(value: &Bound<'_, PyAny>) -> PyResult<()> {
    Tally { bytes: 0 }.add(value, 0)
}

struct Tally {
    bytes: usize,
}

impl Tally {
    fn add(&mut self, value: &Bound<'_, PyAny>, depth: usize) -> PyResult<()> {
        if depth > MAX_DEPTH {
            let message = format!("an argument holds itself, or nests deeper than the limit of {MAX_DEPTH}");
            return Err(raise(Error::input(message)));
        }
        let is_text = value.is_instance_of::<PyString>() || value.is_instance_of::<PyBytes>();
        self.bytes += VALUE_BYTES + if is_text { value.len()? } else { 0 };
        if self.bytes > MAX_BYTES {
            let message = format!("an argument is over the limit of {} MB", MAX_BYTES >> 20);
            return Err(raise(Error::input(message)));
        }
        if is_text || value.is_none() || value.is_instance_of::<PyInt>() || value.is_instance_of::<PyFloat>()
        {
            return Ok(());
        }
        if let Ok(dict) = value.cast::<PyDict>() {
            // A dict that changed while it was walked would be a panic.
            for (name, item) in dict.copy()?.iter() {
                self.add(&name, depth + 1)?;
                self.add(&item, depth + 1)?;
            }
        } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
            for item in value.try_iter()? {
                self.add(&item?, depth + 1)?;
            }
        } else if let Ok(names) = value.getattr("__dataclass_fields__") {
            for name in names.try_iter()? {
                let name: String = name?.extract()?;
                if let Ok(field) = value.getattr(name.as_str()) {
                    self.add(&field, depth + 1)?;
                }
            }
        }
        Ok(())
    }
}
