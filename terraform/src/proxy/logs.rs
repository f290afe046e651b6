//! What providers write, which Terraform would have logged had it started them.

use std::fs::OpenOptions;
use std::io::Write;

use serde_json::{Map, Value};
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};

use super::crash::Trace;
use crate::say::note;

/// From the most to the least that is logged. A level is an index into this.
const LEVELS: [&str; 6] = ["TRACE", "DEBUG", "INFO", "WARN", "ERROR", "OFF"];
const TRACE: usize = 0;
const DEBUG: usize = 1;
const OFF: usize = 5;

/// The log of one provider, as `TF_LOG` and its relatives ask for it.
#[derive(Clone)]
pub struct Log {
    provider: String,
    /// The lowest level that is written.
    least: usize,
    is_json: bool,
}

fn level_named(name: &str) -> Option<usize> {
    LEVELS
        .iter()
        .position(|level| level.eq_ignore_ascii_case(name))
}

/// The level of a line that has one in brackets, as in `[DEBUG]`.
fn level_in(line: &str) -> Option<usize> {
    LEVELS
        .iter()
        .position(|level| line.contains(&format!("[{level}]")))
}

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Log {
    pub fn new(provider: String) -> Self {
        let least = match setting("TF_LOG_PROVIDER").or(setting("TF_LOG")) {
            // To Terraform, any other value means everything.
            Some(name) => level_named(&name).unwrap_or(TRACE),
            None => OFF,
        };
        let is_json = setting("TF_LOG").is_some_and(|name| name.eq_ignore_ascii_case("json"));
        Self {
            provider,
            least,
            is_json,
        }
    }

    /// Reads to the end, whether or not anyone listens: a provider blocks on a full pipe. If the
    /// stream ends in a crash, it prints the trace.
    pub async fn relay(self, stream: impl AsyncRead + Unpin) {
        let mut lines = BufReader::new(stream).split(b'\n');
        let mut trace = Trace::default();
        while let Ok(Some(line)) = lines.next_segment().await {
            let line = String::from_utf8_lossy(&line);
            if !line.starts_with('{') && level_in(&line).is_none() {
                trace.add(&line);
            }
            self.write(&line);
        }
        if let Some(trace) = trace.finish() {
            note(format_args!(
                "the provider {} has crashed:\n{trace}",
                self.provider
            ));
        }
    }

    pub fn write(&self, line: &str) {
        if self.least == OFF {
            return;
        }
        let record = serde_json::from_str::<Map<String, Value>>(line).ok();
        let level = match &record {
            Some(record) => level_named(field(record, "@level")),
            None => level_in(line),
        };
        let level = level.unwrap_or(DEBUG);
        if level < self.least {
            return;
        }
        let text = match &record {
            Some(_) if self.is_json => format!("{line}\n"),
            Some(record) => self.format(record, level),
            None => format!("provider.{}: {}\n", self.provider, line.trim_end()),
        };
        let open = |path| OpenOptions::new().append(true).create(true).open(path).ok();
        let _ = match setting("TF_LOG_PATH").and_then(open) {
            Some(mut file) => file.write_all(text.as_bytes()),
            None => std::io::stderr().write_all(text.as_bytes()),
        };
    }

    fn format(&self, record: &Map<String, Value>, level: usize) -> String {
        let time = field(record, "@timestamp");
        let message = field(record, "@message");
        let mut text = format!(
            "{time} [{}] provider.{}: {message}:",
            LEVELS[level], self.provider
        );
        for (name, value) in record.iter().filter(|(name, _)| !name.starts_with('@')) {
            text += &format!(" {name}={value}");
        }
        text + "\n"
    }
}

fn field<'a>(record: &'a Map<String, Value>, name: &str) -> &'a str {
    record.get(name).and_then(Value::as_str).unwrap_or_default()
}
