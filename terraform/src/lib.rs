//! keylatch for Terraform. This crate serves the commands and the CDKTF adapters, and its Rust
//! interface is exempt from semantic versioning.

#![forbid(unsafe_code)]

pub mod order;
pub mod store;

/// Lower-case hex, as digests appear in gate names and folder names.
fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
