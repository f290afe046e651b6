//! Terraform's command line, read as Terraform reads it.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The flags of `init`, `apply`, `destroy` and `test` whose value may be the next argument.
const TAKE_A_VALUE: &str = "backend-config backup cloud-run deprecation exclude exclude-file filter junit-xml \
    from-module invoke json-into lock-timeout lockfile parallelism plugin-dir policies replace state \
    state-out target target-file test-directory var var-file";

/// The flags of `apply` and `destroy` that take none.
const SWITCHES: &str = "auto-approve compact-warnings concise consolidate-errors consolidate-warnings \
    destroy input json lock no-color refresh refresh-only show-sensitive suppress-forget-errors";

/// Terraform does not split a variable with one of these as a shell would.
const SPECIAL_IN_VARIABLES: [char; 8] = ['#', ';', '&', '|', '<', '>', '`', '('];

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
    pub subcommand: String,
    /// The configuration's folder, absolute.
    pub directory: PathBuf,
    /// `.terraform`, or what `TF_DATA_DIR` names.
    pub data: PathBuf,
    /// From the environment and the arguments, in the order that they take effect.
    flags: Vec<Flag>,
    /// The first argument that is no flag, such as a saved plan.
    pub operand: Option<String>,
    /// Where among the arguments one more flag can go. `None` if that is not sure.
    end_of_flags: Option<usize>,
}

/// One of Terraform's flags.
struct Flag {
    name: String,
    value: Option<String>,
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

        let variables = [&format!("TF_CLI_ARGS_{}", texts[at]), "TF_CLI_ARGS"];
        let variables = variables.map(|name| env::var(name).unwrap_or_default());
        let mut words = Vec::new();
        let mut is_sure = true;
        for text in &variables {
            let split = shell_words::split(text);
            is_sure &= split.is_ok() && !text.contains(SPECIAL_IN_VARIABLES);
            words.extend(split.unwrap_or_default());
        }
        let from_env = words.len();
        words.extend_from_slice(&texts[at + 1..]);

        let (flags, end) = read_flags(&words);
        is_sure &= flags.iter().all(Flag::is_understood) && end >= from_env;
        let skipped = usize::from(words.get(end).is_some_and(|word| word == "--"));
        Some(Self {
            args: args.to_vec(),
            subcommand: texts[at].clone(),
            directory,
            data,
            flags,
            operand: words.get(end + skipped).cloned(),
            end_of_flags: is_sure.then(|| at + 1 + end - from_env),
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
            _ if self.only_prints() => Work::Other,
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

    /// `None` for the default workspace.
    pub(crate) fn workspace(&self) -> Option<String> {
        let name = match env::var("TF_WORKSPACE") {
            Ok(name) if !name.is_empty() => name,
            _ => std::fs::read_to_string(self.data.join("environment")).ok()?,
        };
        Some(name.trim().to_owned()).filter(|name| !name.is_empty() && name != "default")
    }

    /// Whether it asks for help, or for Terraform's version.
    fn only_prints(&self) -> bool {
        let requests = ["-h", "-help", "--help", "-v", "-version", "--version"];
        let is_request = |arg: &OsString| requests.iter().any(|request| arg == request);
        self.args.iter().any(is_request)
    }

    /// The arguments with one more flag, which goes last and so overrides any other of its name.
    /// `None` if that could change how Terraform reads the rest.
    pub fn with_flag(&self, name: &str, value: &str) -> Option<Vec<OsString>> {
        let mut args = self.args.clone();
        args.insert(self.end_of_flags?, format!("-{name}={value}").into());
        Some(args)
    }
}

impl Flag {
    /// Whether it surely takes no other argument than it was read with.
    fn is_understood(&self) -> bool {
        self.value.is_some() || is_among(SWITCHES, &self.name)
    }
}

fn is_among(names: &str, name: &str) -> bool {
    names.split(' ').any(|known| known == name)
}

/// Returns the flags, and the position of the first word after them.
///
/// It reads as Go's `flag` package does: one dash or two, up to `--` or a word that is no flag.
fn read_flags(words: &[String]) -> (Vec<Flag>, usize) {
    let mut flags = Vec::new();
    let mut at = 0;
    while let Some(word) = words.get(at) {
        let flag = word.strip_prefix("--").or(word.strip_prefix('-'));
        let Some(flag) = flag.filter(|flag| !flag.is_empty()) else {
            break;
        };
        let (name, value, length) = match (flag.split_once('='), words.get(at + 1)) {
            (Some((name, value)), _) => (name, Some(value), 1),
            (None, Some(next)) if is_among(TAKE_A_VALUE, flag) => (flag, Some(next.as_str()), 2),
            (None, _) => (flag, None, 1),
        };
        flags.push(Flag {
            name: name.into(),
            value: value.map(String::from),
        });
        at += length;
    }
    (flags, at)
}
