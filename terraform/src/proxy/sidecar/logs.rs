//! What providers write, which Terraform would have logged had it started them.

use std::fs::OpenOptions;
use std::io::Write;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

const LEVELS: [&str; 6] = ["trace", "debug", "info", "warn", "error", "off"];

pub fn note(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("keylatch: {message}\n").as_bytes());
}

pub struct Log {
    provider: String,
    /// An index into [`LEVELS`].
    least: usize,
    is_json: bool,
}

fn level(name: &str) -> Option<usize> {
    LEVELS.iter().position(|level| level.eq_ignore_ascii_case(name))
}

impl Log {
    pub fn new(provider: &str) -> Self {
        let setting = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        // To Terraform, any other value means everything.
        let least = setting("TF_LOG_PROVIDER")
            .or(setting("TF_LOG"))
            .map_or(LEVELS.len() - 1, |name| level(&name).unwrap_or(0));
        Self {
            provider: provider.into(),
            least,
            is_json: setting("TF_LOG").is_some_and(|name| name.eq_ignore_ascii_case("json")),
        }
    }

    /// Reads to the end, whether or not anyone listens: a provider blocks on a full pipe.
    pub async fn relay(self, stream: impl AsyncRead + Unpin) {
        let (mut lines, mut has_crashed) = (BufReader::new(stream).split(b'\n'), false);
        while let Ok(Some(line)) = lines.next_segment().await {
            if !has_crashed
                && (line.starts_with(b"panic: ")
                    || line.starts_with(b"fatal error: ")
                    || line.starts_with(b"SIG"))
            {
                note(format_args!("the provider {} has crashed:", self.provider));
                has_crashed = true;
            }
            if has_crashed {
                let _ = std::io::stderr().write_all(&[&line[..], b"\n"].concat());
            } else {
                self.write(&line);
            }
        }
    }

    pub fn write(&self, line: &[u8]) {
        if self.least == LEVELS.len() - 1 {
            return;
        }
        let line = String::from_utf8_lossy(line);
        let (level, text) = match serde_json::from_str::<Value>(&line) {
            Ok(Value::Object(fields)) => {
                let field = |name| fields.get(name).and_then(Value::as_str).unwrap_or_default();
                let level = level(field("@level")).unwrap_or(1);
                let rest = fields
                    .iter()
                    .filter(|(name, _)| !name.starts_with('@'))
                    .map(|(name, value)| format!(" {name}={value}"));
                let (time, name) = (field("@timestamp"), LEVELS[level].to_uppercase());
                let text = format!(
                    "{time} [{name}] provider.{}: {}:{}",
                    self.provider,
                    field("@message"),
                    rest.collect::<String>()
                );
                (level, if self.is_json { line.to_string() } else { text })
            }
            _ => {
                let named = LEVELS
                    .iter()
                    .position(|level| line.contains(&format!("[{}]", level.to_uppercase())));
                (named.unwrap_or(1), format!("provider.{}: {}", self.provider, line.trim_end()))
            }
        };
        if level >= self.least {
            let path = std::env::var_os("TF_LOG_PATH").filter(|path| !path.is_empty());
            let _ = match path
                .and_then(|path| OpenOptions::new().append(true).create(true).open(path).ok())
            {
                Some(mut file) => file.write_all((text + "\n").as_bytes()),
                None => std::io::stderr().write_all((text + "\n").as_bytes()),
            };
        }
    }
}
