//! Terraform's command line, read as Terraform reads it.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The flags of `init`, `apply`, `destroy` and `test` whose value may be the next argument.
const TAKE_A_VALUE: &str = "backend-config backup cloud-run deprecation exclude exclude-file filter junit-xml \
    from-module invoke json-into lock-timeout lockfile parallelism plugin-dir replace state state-out \
    target target-file test-directory var var-file";

/// What a command does with providers.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Work {
    /// It changes real objects.
    Changes,
    /// It reads real objects, and evaluates the stack's variables.
    Reads,
    Other,
}

/// One command line of Terraform's.
pub struct Invocation {
    args: Vec<OsString>,
    /// The subcommand's position.
    at: usize,
    pub subcommand: String,
    /// The configuration's folder, absolute.
    pub directory: PathBuf,
    /// `.terraform`, or what `TF_DATA_DIR` names.
    pub data: PathBuf,
    /// From the environment and the arguments, in the order that they take effect.
    flags: Vec<Flag>,
    /// The first argument that is no flag, such as a saved plan.
    pub operand: Option<String>,
}

/// One of Terraform's flags, and which arguments it takes up.
struct Flag {
    name: String,
    value: Option<String>,
    /// Its place among the arguments after the subcommand. It is empty for one from the environment.
    place: std::ops::Range<usize>,
}

impl Invocation {
    /// `None` if there is no subcommand, or no such folder. Terraform will say so itself.
    pub fn read(args: &[OsString]) -> Option<Self> {
        let texts = Vec::from_iter(args.iter().map(|arg| arg.to_string_lossy().into_owned()));
        let at = texts
            .iter()
            .position(|arg| !arg.is_empty() && !arg.starts_with('-'))?;
        let chdir = texts[..at]
            .iter()
            .rev()
            .find_map(|arg| arg.strip_prefix("-chdir="));
        let directory = dunce::canonicalize(Path::new(chdir.unwrap_or("."))).ok()?;
        let data = env::var_os("TF_DATA_DIR").filter(|data| !data.is_empty());
        let data = directory.join(data.unwrap_or(".terraform".into()));

        let mut words = words_in(&format!("TF_CLI_ARGS_{}", texts[at]));
        words.extend(words_in("TF_CLI_ARGS"));
        let from_env = words.len();
        words.extend_from_slice(&texts[at + 1..]);
        let (flags, operand) = read_flags(&words, from_env);
        Some(Self {
            args: args.to_vec(),
            at,
            subcommand: texts[at].clone(),
            directory,
            data,
            flags,
            operand,
        })
    }

    /// Whether a flag that needs no value is on.
    pub fn is_set(&self, name: &str) -> bool {
        let Some(flag) = self.last_flag(name) else {
            return false;
        };
        let value = flag.value.as_deref().unwrap_or("true");
        ["1", "t", "T", "true", "TRUE", "True"].contains(&value)
    }

    pub fn value(&self, name: &str) -> Option<&str> {
        self.last_flag(name)?.value.as_deref()
    }

    fn last_flag(&self, name: &str) -> Option<&Flag> {
        self.flags.iter().rfind(|flag| flag.name == name)
    }

    pub fn args(&self) -> &[OsString] {
        &self.args
    }

    pub(crate) fn work(&self) -> Work {
        match self.subcommand.as_str() {
            _ if self.asks_for_help() => Work::Other,
            "apply" | "destroy" | "test" => Work::Changes,
            "plan" | "refresh" | "import" | "query" | "console" => Work::Reads,
            _ => Work::Other,
        }
    }

    /// The plan that an apply was given.
    pub(crate) fn saved_plan(&self) -> Option<PathBuf> {
        if self.subcommand != "apply" {
            return None;
        }
        Some(self.directory.join(self.operand.as_ref()?))
    }

    /// A JSON file that `init` wrote into `.terraform`. It is null if there is none.
    pub(crate) fn recorded(&self, name: &str) -> serde_json::Value {
        let bytes = std::fs::read(self.data.join(name)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    fn asks_for_help(&self) -> bool {
        self.args
            .iter()
            .any(|arg| ["-h", "-help", "--help"].iter().any(|help| arg == help))
    }

    /// The arguments, with this value for a flag in place of any other.
    pub fn with_flag(&self, name: &str, value: &str) -> Vec<OsString> {
        let (start, rest) = self.args.split_at(self.at + 1);
        let mut args = start.to_vec();
        args.push(format!("-{name}={value}").into());
        for (index, arg) in rest.iter().enumerate() {
            let is_replaced = |flag: &Flag| flag.name == name && flag.place.contains(&index);
            if !self.flags.iter().any(is_replaced) {
                args.push(arg.clone());
            }
        }
        args
    }
}

/// The arguments in a variable such as `TF_CLI_ARGS`.
fn words_in(variable: &str) -> Vec<String> {
    let text = env::var(variable).unwrap_or_default();
    shell_words::split(&text).unwrap_or_default()
}

/// Returns the flags and the first operand. The first `from_env` words are not among the arguments.
///
/// It reads as Go's `flag` package does: one dash or two, up to the first argument that is no flag.
fn read_flags(words: &[String], from_env: usize) -> (Vec<Flag>, Option<String>) {
    let mut flags = Vec::new();
    let mut at = 0;
    while let Some(word) = words.get(at) {
        if word == "--" {
            at += 1;
            break;
        }
        let flag = word.strip_prefix("--").or(word.strip_prefix('-'));
        let Some(flag) = flag.filter(|flag| !flag.is_empty()) else {
            break;
        };
        let (name, value, length) = match flag.split_once('=') {
            Some((name, value)) => (name, Some(value), 1),
            None if TAKE_A_VALUE.split(' ').any(|known| known == flag) => {
                (flag, words.get(at + 1).map(String::as_str), 2)
            }
            None => (flag, None, 1),
        };
        let place = at.saturating_sub(from_env)..(at + length).saturating_sub(from_env);
        flags.push(Flag {
            name: name.into(),
            value: value.map(String::from),
            place,
        });
        at += length;
    }
    (flags, words.get(at).cloned())
}
