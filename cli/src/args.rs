//! The command line of `keylatch`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

/// Work on the same key takes turns; everything else runs in parallel.
#[derive(Parser)]
#[command(name = "keylatch", version, propagate_version = true)]
#[command(after_help = "Example:\n  keylatch run sg-1 -- ./add-rule.sh\n\n\
    To let parallel stacks share a provider cache, set TERRAFORM_BINARY_NAME=keylatch-terraform.\n\
    That command also locks inside the apply.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Hold keys while a command runs
    #[command(
        after_help = "Exits as the command does, or with 75 after a timeout.\nExits with 76 if a store lost its keys while the command ran.\n\n\
        Example:\n  keylatch run --timeout 600 vpc-1 sg-1 -- terraform apply"
    )]
    Run(Run),
    /// List the keys that are held or waited for
    #[command(after_help = "Example:\n  keylatch status --json")]
    Status(Status),
    /// End the holds on a key in a store. The holders hear of it as a loss
    #[command(after_help = "Example:\n  keylatch unlock sg-1")]
    Unlock(Unlock),
    /// Make resources that share a parent take turns in terraform apply
    #[command(after_help = "Example:\n  keylatch order main.tf.json --rules rules.json --write")]
    Order(Order),
    /// Show which resources of a plan will share which key
    #[command(
        after_help = "Example:\n  terraform show -json saved.plan >plan.json && keylatch explain plan.json"
    )]
    Explain(Explain),
    /// Show the rules in force in this folder, and where each comes from
    #[command(after_help = "Example:\n  keylatch rules aws_lambda_permission")]
    Rules(ListRules),
    /// Show or trim the provider store of keylatch-terraform
    #[command(after_help = "Example:\n  keylatch cache prune")]
    Cache(Cache),
    /// Print a script that completes keylatch's arguments in a shell
    #[command(after_help = "Example:\n  source <(keylatch completions bash)")]
    Completions { shell: clap_complete::Shell },
}

// A doc comment here would replace the description of each command that has these flags.
#[derive(Args)]
pub struct PlaceFlags {
    /// The lock directory [default: $KEYLATCH_DIR, or ~/.keylatch/locks]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// A store to lock in instead: postgres://, s3://, az://, gs:// or file:// [default: $KEYLATCH_URL, or url in keylatch.json]
    #[arg(long, conflicts_with = "dir")]
    pub url: Option<String>,
}

/// The arguments of `keylatch run`.
#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub place: PlaceFlags,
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
    /// In a store, the keys of a machine that dies come free within this time
    #[arg(long, value_name = "SECONDS", default_value = "60", allow_negative_numbers = true, value_parser = ttl)]
    pub ttl: Duration,
    /// Kill the command if its keys are lost, rather than interrupt it
    #[arg(long)]
    pub kill_on_loss: bool,
    #[arg(value_name = "KEY", required = true)]
    pub keys: Vec<String>,
    /// The command and its arguments. No shell is involved
    #[arg(value_name = "COMMAND", required = true, last = true)]
    pub command: Vec<OsString>,
}

/// The arguments of `keylatch status`.
#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    pub place: PlaceFlags,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// The arguments of `keylatch unlock`.
#[derive(Args)]
pub struct Unlock {
    #[command(flatten)]
    pub place: PlaceFlags,
    /// Do not ask first
    #[arg(long)]
    pub yes: bool,
    pub key: String,
}

/// The arguments of `keylatch order`.
#[derive(Args)]
pub struct Order {
    /// A stack in Terraform's JSON syntax, a CloudFormation template, or a cdktf.out folder
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
    /// A JSON list of rules, added to the built-in ones
    #[arg(long, value_name = "FILE")]
    pub rules: Option<PathBuf>,
    /// Add the gates and depends_on entries to the file
    #[arg(long, conflicts_with = "check")]
    pub write: bool,
    /// Exit with 1 if --write would change the file
    #[arg(long)]
    pub check: bool,
    /// Exit with 1, and write nothing, if there is a warning
    #[arg(long)]
    pub strict: bool,
    /// Go ahead although an edge puts off the read of a data source until the apply
    #[arg(long)]
    pub allow_deferred_reads: bool,
    /// How to show the chains
    #[arg(long, value_enum, default_value = "text")]
    pub format: Format,
}

/// The arguments of `keylatch explain`.
#[derive(Args)]
pub struct Explain {
    /// The output of terraform show -json, or - for standard input
    #[arg(value_name = "PLAN.json")]
    pub plan: PathBuf,
    /// The rules [default: those that an apply in this folder would use]
    #[arg(long, value_name = "FILE")]
    pub rules: Option<PathBuf>,
    /// Exit with 1 if there is a warning, such as a rule of this folder that matches nothing
    #[arg(long)]
    pub strict: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// The arguments of `keylatch rules`.
#[derive(Args)]
pub struct ListRules {
    /// Only the rules for this resource type. It may end in *
    #[arg(value_name = "TYPE")]
    pub type_name: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// How `keylatch order` prints the chains.
#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Mermaid,
}

/// The arguments of `keylatch cache`.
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

/// Whether these are the arguments of a `run` that has words for a command, and no `--` before them.
pub fn lacks_separator(args: &[OsString]) -> bool {
    let is_run = args.first().is_some_and(|first| first == "run");
    let is_word = |arg: &&OsString| !arg.as_encoded_bytes().starts_with(b"-");
    let word_count = args.iter().filter(is_word).count();
    is_run && word_count > 2 && !args.iter().any(|arg| arg == "--")
}

/// A number on the command line that is not what its flag takes.
#[derive(Debug, thiserror::Error)]
pub enum BadNumber {
    #[error("give a whole number, 1 or more")]
    Limit,
    #[error("give a number of seconds, 0 or more")]
    Seconds,
    #[error(transparent)]
    Ttl(#[from] keylatch::raw::BadTtl),
}

pub fn ttl(text: &str) -> Result<Duration, BadNumber> {
    Ok(keylatch::raw::check_ttl(seconds(text)?)?)
}

fn limit(text: &str) -> Result<usize, BadNumber> {
    match text.parse() {
        Ok(limit) if limit > 0 => Ok(limit),
        _ => Err(BadNumber::Limit),
    }
}

fn seconds(text: &str) -> Result<Duration, BadNumber> {
    match text.parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => {
            Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
        }
        _ => Err(BadNumber::Seconds),
    }
}
