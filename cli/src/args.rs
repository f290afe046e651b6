//! The command line of `keylatch`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

/// Work on the same key takes turns; everything else runs in parallel.
#[derive(Parser)]
#[command(name = "keylatch", version, propagate_version = true)]
#[command(after_help = "Example:\n  keylatch run sg-1 -- ./add-rule.sh\n\n\
    To let parallel stacks share a provider cache, set TERRAFORM_BINARY_NAME=keylatch-terraform.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Hold keys while a command runs
    #[command(after_help = "Exits as the command does, or with 75 after a timeout.\n\n\
        Example:\n  keylatch run --timeout 600 vpc-1 sg-1 -- terraform apply")]
    Run(Run),
    /// List the keys that are held or waited for
    #[command(after_help = "Example:\n  keylatch status --json")]
    Status(Status),
    /// Make resources that share a parent take turns in terraform apply
    #[command(after_help = "Example:\n  keylatch order main.tf.json --rules rules.json --write")]
    Order(Order),
    /// Show or trim the provider store of keylatch-terraform
    #[command(after_help = "Example:\n  keylatch cache prune")]
    Cache(Cache),
}

#[derive(Args)]
pub struct Directory {
    /// The lock directory [default: $KEYLATCH_DIR, or ~/.keylatch/locks]
    #[arg(long)]
    pub dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub directory: Directory,
    /// Accept any number of other holders
    #[arg(long, conflicts_with = "limit")]
    pub shared: bool,
    /// Accept N holders, counting this one [default: 1]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = limit)]
    pub limit: Option<usize>,
    /// Give up after waiting this long; 0 means only if free now
    #[arg(long, value_name = "SECONDS", allow_negative_numbers = true, value_parser = seconds)]
    pub timeout: Option<Duration>,
    /// What others see this holder as [default: the command's name]
    #[arg(long)]
    pub label: Option<String>,
    #[arg(value_name = "KEY", required = true)]
    pub keys: Vec<String>,
    /// The command and its arguments. No shell is involved
    #[arg(value_name = "COMMAND", required = true, last = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    pub directory: Directory,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Order {
    /// A stack in Terraform's JSON syntax
    pub file: PathBuf,
    /// A JSON list of rules, added to the built-in ones
    #[arg(long, value_name = "FILE")]
    pub rules: Option<PathBuf>,
    /// Add the gates and depends_on entries to the file
    #[arg(long, conflicts_with = "check")]
    pub write: bool,
    /// Exit with 1 if --write would change the file
    #[arg(long)]
    pub check: bool,
    /// How to show the chains
    #[arg(long, value_enum, default_value = "text")]
    pub format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Mermaid,
}

#[derive(Args)]
pub struct Cache {
    /// list shows every package; prune removes those that no stack links to
    pub action: Action,
    /// The plug-in cache [default: Terraform's, or else CDKTF's]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Action {
    List,
    Prune,
}

fn limit(text: &str) -> Result<usize, &'static str> {
    text.parse().ok().filter(|limit| *limit > 0).ok_or("give a whole number, 1 or more")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse::<f64>().ok().filter(|seconds| *seconds >= 0.0);
    Ok(Duration::try_from_secs_f64(seconds.ok_or("give a number of seconds, 0 or more")?)
        .unwrap_or(Duration::MAX))
}
