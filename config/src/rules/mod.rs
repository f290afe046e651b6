//! Which resources share a key. The ordering pass, the proxy and `explain` all use these rules.

mod attribute;
mod template;

mod rule;

mod built_in;
mod parse;

mod set;

mod at_apply;

mod for_script;

pub use at_apply::Claims;
pub use attribute::{Attribute, Missing};
pub use for_script::NoKeys;
pub use parse::RuleList;
pub(crate) use parse::unknown_field;
pub use rule::{Action, MOST_KEYS, Misfit, Rule, combinations, hide_key};
pub use set::Rules;
pub use template::KeyTemplate;
