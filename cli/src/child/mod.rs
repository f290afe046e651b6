//! Running a command as if it had been started directly: the same streams, signals and exit.

// Each group imports only from the groups above it.
mod basics;
#[cfg(unix)]
mod family;

#[cfg(unix)]
mod witness;

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

pub use basics::{Hold, OnLoss, find_program, own_program};
#[cfg(unix)]
pub use unix::{
    exec, exec_tied, mirror, prepare_helper, supervise, survive_file_size_limit, was_killed,
};
#[cfg(windows)]
pub use windows::{exec, mirror, prepare_helper, supervise, survive_file_size_limit, was_killed};
#[cfg(unix)]
pub use witness::be_witness;
