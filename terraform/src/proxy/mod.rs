//! The sidecar: a gRPC proxy in front of each provider. It tells [`decide`](crate::decide) what
//! happens, and carries out its orders. It lives for as long as Terraform does.

// Each group imports only from the groups above it.
mod crash;
mod messages;
mod no_reply;
mod origin;
mod schema;
mod words;

mod grpc;
mod logs;
mod place;
mod tally;
mod transport;

mod process;
mod turns;

mod holds;
mod state_file;

mod context;
mod pool;

mod errand;

mod changes;
mod reads;

mod dispatch;

mod server;

mod sidecar;

pub use place::OpenStore;
pub use sidecar::serve;
