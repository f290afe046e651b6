//! The wrapper's handle on the sidecar process.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use keylatch::raw::Scratch;

use super::error::Obstacle;
use crate::reattach::{Entries, FOLDER_PREFIX, without_outer_proxy};
use crate::setup::{Answer, Setup};

/// A sidecar that is ready. It ends once this handle has gone and Terraform has too.
pub struct Sidecar {
    process: Child,
    folder: PathBuf,
    /// For `TF_REATTACH_PROVIDERS`.
    pub(super) entries: Entries,
    /// Where it locks, in words.
    pub(super) place: String,
}

impl Sidecar {
    /// `keylatch` is the executable, whose subcommand `proxy` is the sidecar.
    pub(super) fn start(keylatch: &Path, setup: &Setup) -> Result<Self, Obstacle> {
        let mut command = Command::new(keylatch);
        command
            .arg("proxy")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        without_outer_proxy(&mut command);
        let mut process = command.spawn()?;
        let obstacle = match exchange(&mut process, setup) {
            Ok(Answer::Ready {
                entries,
                place,
                folder,
            }) => {
                return Ok(Self {
                    process,
                    folder,
                    entries,
                    place,
                });
            }
            Ok(Answer::Failed(why)) => Obstacle::Sidecar(why),
            Err(error) => Obstacle::Proxy(error),
        };
        process.wait()?;
        Err(obstacle)
    }

    /// Waits for the summary. Returns the sidecar's exit code, which is 0 unless it has bad news.
    pub fn finish(mut self) -> io::Result<Option<i32>> {
        let status = self.process.wait()?;
        if status.code().is_none() {
            // It was killed, and could not clean up.
            Scratch::remove_abandoned(self.folder.parent().unwrap_or(&self.folder), FOLDER_PREFIX);
        }
        Ok(status.code())
    }
}

fn exchange(process: &mut Child, setup: &Setup) -> io::Result<Answer> {
    let (Some(input), Some(output)) = (&mut process.stdin, &mut process.stdout) else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    input.write_all((serde_json::to_string(setup)? + "\n").as_bytes())?;
    let mut answer = String::new();
    if BufReader::new(output).read_line(&mut answer)? == 0 {
        return Err(io::Error::other("it ended before it was ready"));
    }
    Ok(serde_json::from_str(&answer)?)
}
