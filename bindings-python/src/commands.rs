//! The commands, and the ordering pass.

use std::ffi::OsString;

use pyo3::prelude::*;

#[pyfunction]
pub fn run_command(py: Python, program: &str, args: Vec<OsString>) -> i32 {
    py.detach(|| keylatch_cli::main(program, args))
}

#[pyfunction]
pub fn answer(py: Python, question: &str) -> String {
    py.detach(|| keylatch_cli::answer(question))
}
