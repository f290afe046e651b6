//! Running a command as if it had been started directly: the same streams, signals and exit.

// Each group imports only from the groups above it.
mod basics;
mod hold;
#[cfg(unix)]
mod processes;
#[cfg(unix)]
mod witness;

#[cfg(unix)]
mod listener;
#[cfg(unix)]
mod pause;

#[cfg(unix)]
mod family;

#[cfg(unix)]
mod supervisor;

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

pub use basics::{find_program, own_program};
pub use hold::{Hold, OnLoss};
#[cfg(windows)]
pub use windows::{
    Listener, exec, mirror, prepare_helper, supervise, survive_file_size_limit, was_killed,
};
#[cfg(unix)]
pub use {
    listener::Listener,
    supervisor::supervise,
    unix::{exec, exec_tied, mirror, prepare_helper, survive_file_size_limit, was_killed},
};
