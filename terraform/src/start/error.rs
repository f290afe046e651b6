//! Why a command is refused, or runs without locks, and the words for it.

use std::ffi::OsString;
use std::io;

use crate::package::PackageError;
use crate::plan::ResourceMisfit;
use crate::report::ReportError;

/// Why Terraform is not started.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("keylatch-terraform is calling itself; set KEYLATCH_TERRAFORM to the real terraform")]
    CallsItself,
    #[error(
        "cannot find {0:?}, other than keylatch-terraform itself; install Terraform or OpenTofu, \
        or set KEYLATCH_TERRAFORM"
    )]
    NotFound(OsString),
    #[error("KEYLATCH_LOCKING is {0:?}; use on or off")]
    BadLocking(String),
    #[error(transparent)]
    Config(#[from] keylatch_config::Error),
    #[error(transparent)]
    Carried(#[from] keylatch_config::CarriedError),
    #[error(transparent)]
    Report(#[from] ReportError),
    #[error(
        "your rule for {rule:?} cannot be kept: {obstacle}. Nothing was changed. Order the \
        resources with serialize instead, or set KEYLATCH_LOCKING=off to run without locks"
    )]
    RuleCannotBeKept { rule: String, obstacle: Obstacle },
    #[error("{0}. Nothing was changed. To run without locks, set KEYLATCH_LOCKING=off")]
    CannotLock(Obstacle),
    #[error("{0}. Nothing was changed. Change the rule")]
    Misfit(Box<ResourceMisfit>),
}

/// Why changes cannot be locked.
#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("KEYLATCH_LOCKING is off")]
    SwitchedOff,
    #[error("this platform has no proxy")]
    NoProxy,
    #[error("Terraform runs this command on another machine")]
    RunsElsewhere,
    #[error(
        "this stack's backend can run the command on another machine, and Terraform did not say whether it will ({0})"
    )]
    MayRunElsewhere(String),
    #[error("terraform_data is built into Terraform, so its changes pass through no provider")]
    BuiltInType,
    #[error("{} is in your TF_REATTACH_PROVIDERS", .0.escape_debug())]
    Reattached(String),
    #[error("this stack has no provider that keylatch can stand in front of")]
    NoProviders,
    #[error(transparent)]
    Package(#[from] PackageError),
    #[error("Terraform did not accept the providers' versions ({0})")]
    Versions(String),
    #[error("cannot start the proxy: {0}")]
    Proxy(#[from] io::Error),
    /// The sidecar's own words.
    #[error("{0}")]
    Sidecar(String),
}
