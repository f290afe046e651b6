//! A provider store that parallel stacks can share.
//!
//! Terraform rewrites a cached provider in place, even while another stack runs it. So each `init`
//! gets a cache of its own, and what it downloads is then renamed into a store where nothing is ever
//! rewritten. The rename makes that correct; a lock on each missing provider makes it cheap.

mod init;
mod layout;
mod prune;

pub use init::Init;
pub use layout::Store;
pub use prune::Listed;
