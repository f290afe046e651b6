//! Which resources share a key. One parser serves the ordering pass, the proxy and `explain`.

mod at_apply;
mod parse;
mod rule;
mod set;

pub use at_apply::{Attribute, Claims};
pub use parse::Config;
pub use rule::Rule;
pub(crate) use rule::{Key, fold_azure_id};
pub(crate) use set::Group;
pub use set::Rules;
