//! The process that stands between Terraform and its providers, for as long as Terraform runs.

mod connection;
mod grpc;
mod locking;
mod logs;
mod messages;
mod process;
mod server;

pub use process::run_provider;
pub use server::serve;
