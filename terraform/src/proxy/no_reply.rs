//! Why the proxy has no reply from a provider to give, and the words for it.

use std::io;
use std::path::PathBuf;

use keylatch_config::rules::Misfit;

/// Why a call was not answered by its provider.
#[derive(Debug, thiserror::Error)]
pub enum NoReply {
    /// The provider itself broke off, as in a crash. Every other failure is keylatch's own.
    #[error("{0}")]
    Provider(#[from] hyper::Error),
    #[error("cannot start the provider {0:?}: {1}")]
    Start(PathBuf, StartFailure),
    #[error("the provider was started again, and refused the configuration that it had accepted")]
    ConfigurationRefused,
    #[error("Terraform sent this call in a form that keylatch cannot read")]
    Unreadable,
    #[error("Terraform was interrupted while this call waited for its turn")]
    Interrupted,
    #[error("keys can no longer be held, so no more changes begin: {0}")]
    CannotHold(String),
    #[error("{0}; change the rule")]
    Misfit(Misfit),
    #[error(
        "this provider belongs to the keylatch-terraform that started this command through a \
        provisioner, and it cannot tell which version this stack would use; run \
        keylatch-terraform here too, or unset TF_REATTACH_PROVIDERS"
    )]
    Nested,
    #[error("internal error, which is worth reporting: {0}")]
    Panic(#[from] tokio::task::JoinError),
}

/// Why a provider's process did not come up.
#[derive(Debug, thiserror::Error)]
pub enum StartFailure {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{0}")]
    Http(#[from] hyper::Error),
    #[error("it did not answer")]
    Silent,
    #[error("it answered {0:?}, and not in protocol 5 or 6")]
    Handshake(String),
}
