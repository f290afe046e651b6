//! Orders a CloudFormation template, in JSON or YAML.

mod references;
mod yaml_tree;

mod template;

mod members;
mod needs;
mod yaml;

mod order;

pub use order::{order, portable_keys, rewrite, unused_rules};
pub use template::{Template, is_template};
pub use yaml::Yaml;
