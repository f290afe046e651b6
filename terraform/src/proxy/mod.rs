//! The sidecar: a gRPC proxy in front of each provider, which holds a resource's keys around each
//! change. It lives for as long as Terraform does.

// Each group imports only from the groups above it.
mod crash;
mod failure;
mod messages;
mod origin;
mod schema;
mod tally;
mod turns;

mod grpc;
mod logs;
mod place;
mod state_file;

mod holds;
mod learning;
mod process;

mod context;
mod pool;

mod resends;

mod changes;
mod reads;

mod dispatch;

mod server;

mod sidecar;

pub use place::OpenStore;
pub use sidecar::serve;
