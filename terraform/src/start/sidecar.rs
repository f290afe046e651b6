//! The wrapper's handle on the sidecar process.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use keylatch::raw::Scratch;

use super::error::Obstacle;
use crate::reattach::{Entries, FOLDER_PREFIX, without_outer_proxy};
use crate::setup::{Greeting, Setup};

/// A sidecar that is ready. It ends once this handle has gone and Terraform has too.
pub struct Sidecar {
    process: Child,
    /// Closing it tells the sidecar that the wrapper's child has ended.
    channel: Box<dyn Channel>,
    folder: PathBuf,
    /// For `TF_REATTACH_PROVIDERS`.
    pub(super) entries: Entries,
    /// Where it locks, in words.
    pub(super) place: String,
}

/// A stream in both directions.
trait Channel: Read + Write {}

impl<T: Read + Write> Channel for T {}

impl Sidecar {
    /// `keylatch` is the executable, whose subcommand `proxy` is the sidecar.
    pub(super) fn start(keylatch: &Path, setup: &Setup) -> Result<Self, Obstacle> {
        let mut command = Command::new(keylatch);
        command.arg("proxy");
        without_outer_proxy(&mut command);
        let (mut process, mut channel) = spawn_with_channel(command)?;
        let obstacle = match exchange(&mut channel, setup) {
            Ok(Greeting::Ready {
                entries,
                place,
                folder,
            }) => {
                return Ok(Self {
                    process,
                    channel,
                    folder,
                    entries,
                    place,
                });
            }
            Ok(Greeting::Failed(why)) => Obstacle::Sidecar(why),
            Err(error) => Obstacle::Proxy(error),
        };
        drop(channel);
        process.wait()?;
        Err(obstacle)
    }

    /// Waits for the summary. Returns the sidecar's exit code, which is 0 unless it has bad news.
    pub fn finish(mut self) -> io::Result<Option<i32>> {
        drop(self.channel);
        let status = self.process.wait()?;
        if status.code().is_none() {
            // It was killed, and could not clean up.
            Scratch::remove_abandoned(self.folder.parent().unwrap_or(&self.folder), FOLDER_PREFIX);
        }
        Ok(status.code())
    }
}

/// The channel is the sidecar's standard output, so that its input stays the user's.
#[cfg(unix)]
fn spawn_with_channel(mut command: Command) -> io::Result<(Child, Box<dyn Channel>)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    command.stdout(std::os::fd::OwnedFd::from(theirs));
    Ok((command.spawn()?, Box::new(ours)))
}

#[cfg(not(unix))]
fn spawn_with_channel(_: Command) -> io::Result<(Child, Box<dyn Channel>)> {
    Err(io::ErrorKind::Unsupported.into())
}

fn exchange(channel: &mut dyn Channel, setup: &Setup) -> io::Result<Greeting> {
    channel.write_all((serde_json::to_string(setup)? + "\n").as_bytes())?;
    let mut answer = String::new();
    if BufReader::new(channel).read_line(&mut answer)? == 0 {
        return Err(io::Error::other("it ended before it was ready"));
    }
    Ok(serde_json::from_str(&answer)?)
}
