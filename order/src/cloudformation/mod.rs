//! The reader and the writer for CloudFormation templates in JSON.

mod order;
mod template;

pub use order::{order, portable_keys, rewrite, unused_rules};
pub use template::{Template, is_template};
