//! Every `KEYLATCH_*` variable, with its meaning. The tables in `docs/configuration.md` are made from this list.

use std::ffi::OsString;

/// An environment variable that keylatch reads or sets.
#[derive(Debug, Clone, Copy)]
pub struct Variable {
    pub name: &'static str,
    /// For the manual, in Markdown.
    pub meaning: &'static str,
}

impl Variable {
    /// Its value. An empty one counts as unset.
    pub fn get(self) -> Option<OsString> {
        std::env::var_os(self.name).filter(|value| !value.is_empty())
    }

    /// Its value as text, without the spaces that a CI setting often has around it.
    pub fn text(self) -> Option<String> {
        let value = self.get()?;
        Some(value.to_string_lossy().trim().to_owned())
    }

    /// Whether it is set, even to nothing.
    pub fn is_set(self) -> bool {
        std::env::var_os(self.name).is_some()
    }
}

pub const URL: Variable = Variable {
    name: "KEYLATCH_URL",
    meaning: "The [store](across-machines.md) to lock in. \
        An empty value, as of a missing CI secret, is an error",
};

/// The core reads this one, since Rust programs have no `keylatch.json`.
pub const DIR: Variable = Variable {
    name: "KEYLATCH_DIR",
    meaning: "The [lock directory](processes.md). The default is `~/.keylatch/locks`",
};

pub const TTL: Variable = Variable {
    name: "KEYLATCH_TTL",
    meaning: "The [lease](across-machines.md#leases) of `keylatch-terraform` in a store, \
        in seconds. The default is 60",
};

pub const CONFIG: Variable = Variable {
    name: "KEYLATCH_CONFIG",
    meaning: "The one `keylatch.json` to use, in place of a search",
};

pub const LOCKING: Variable = Variable {
    name: "KEYLATCH_LOCKING",
    meaning: "`off` makes `keylatch-terraform` run Terraform with no locks. \
        The [provider store](provider-cache.md) still works",
};

pub const TERRAFORM: Variable = Variable {
    name: "KEYLATCH_TERRAFORM",
    meaning: "The program that `keylatch-terraform` runs. The default is `terraform`, \
        or `tofu` if that is the only one on `PATH`",
};

pub const REPORT: Variable = Variable {
    name: "KEYLATCH_REPORT",
    meaning: "A file into which `apply`, `destroy` and `test` write their \
        [summary as JSON](apply.md#the-report)",
};

pub const LOG: Variable = Variable {
    name: "KEYLATCH_LOG",
    meaning: "`debug` makes `keylatch-terraform` trace each decision on standard error",
};

/// The Python and JavaScript libraries read this one.
pub const CALL_SITES: Variable = Variable {
    name: "KEYLATCH_CALL_SITES",
    meaning: "`1` makes every table in Python and JavaScript record the \
        [file and line](hangs.md) of each request",
};

pub const FENCE: Variable = Variable {
    name: "KEYLATCH_FENCE",
    meaning: "The [fence](across-machines.md#what-a-lease-cannot-promise) of the hold, \
        which `keylatch run` gives to its command in a store",
};

/// The core reads this one, so that every table can borrow.
pub const LOAN: Variable = Variable {
    name: "KEYLATCH_LOAN",
    meaning: "The holds that `keylatch run` [lends](commands.md#a-hold-is-lent) to its command. \
        Pass it on as it is",
};

pub const TERRAFORM_DEPTH: Variable = Variable {
    name: "KEYLATCH_TERRAFORM_DEPTH",
    meaning: "How many times `keylatch-terraform` was entered, so that it can tell when it calls itself",
};

/// The Terraform variable that a stack with rules declares, and that only the wrapper sets. Its
/// validation stops plain Terraform, which would ignore the rules. This name is a stored format.
pub const WRAPPER_GUARD: &str = "keylatch_wrapper";

/// The variables that a user sets.
pub const SET_BY_USERS: [Variable; 9] = [
    URL, DIR, TTL, CONFIG, LOCKING, TERRAFORM, REPORT, LOG, CALL_SITES,
];

/// The variables that keylatch sets for the programs that it starts.
pub const SET_BY_KEYLATCH: [Variable; 3] = [FENCE, LOAN, TERRAFORM_DEPTH];
