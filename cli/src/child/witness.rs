//! Tells a signal to this process alone from one to its whole group.
//!
//! A signal to the group reaches the command by itself, and must not be passed on as well: to Terraform
//! a second one means to abort without saving. But nothing in a signal says whom else it went to. Nor
//! can the command have a group of its own, as under tini: it would miss a SIGKILL to the job, and take
//! the terminal from the script or the pipeline around it.
//!
//! So an idle shell stays in the group, and tells what it got. It is not a copy of this program, which a
//! signal by name, as from `killall keylatch`, would reach too.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use nix::unistd::Pid;

/// The signals that are passed on to a command.
pub const PASSED_ON: [Signal; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];

/// Answers each line with an empty one. A signal makes `read` fail, as the end of the input does.
const ANSWER: &str =
    r#"while hit=; do if read line; then echo; elif [ -z "$hit" ]; then exit; fi; done"#;

/// A witness that takes this long has been stopped.
const PATIENCE: Duration = Duration::from_secs(5);

/// A process that only a signal to our whole group reaches.
pub struct Witness(Option<Shell>);

struct Shell {
    process: Child,
    line: UnixStream,
}

impl Witness {
    /// Call it once this process has its handlers, since a shell cannot trap what it inherits as ignored.
    pub fn start() -> Self {
        Self(Shell::start().ok())
    }

    pub fn pid(&self) -> Option<Pid> {
        let shell = self.0.as_ref()?;
        Some(Pid::from_raw(shell.process.id() as i32))
    }

    /// The signals that the group has had since the last call.
    pub fn ask(&mut self) -> BTreeSet<Signal> {
        let Some(shell) = &mut self.0 else {
            // An image with no shell. At a terminal, an interrupt is almost always Ctrl-C.
            return BTreeSet::from_iter(io::stdin().is_terminal().then_some(SIGINT));
        };
        let mut numbers = Vec::new();
        if shell.ask(&mut numbers).is_err() {
            // A signal that came before its traps has killed it.
            numbers.extend(shell.end());
            *self = Self::start();
        }
        let named = |number| Signal::try_from(number).ok();
        numbers.into_iter().filter_map(named).collect()
    }
}

impl Shell {
    fn start() -> io::Result<Self> {
        let mut script = String::new();
        for number in PASSED_ON.map(|signal| signal as i32) {
            script += &format!("trap 'echo {number}; hit=1' {number}; ");
        }
        let (line, far_end) = UnixStream::pair()?;
        line.set_read_timeout(Some(PATIENCE))?;
        let process = Command::new("/bin/sh")
            .args(["-c", &(script + ANSWER), "witness"])
            .env_clear()
            .stdin(OwnedFd::from(far_end.try_clone()?))
            .stdout(OwnedFd::from(far_end))
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { process, line })
    }

    /// It runs the traps of all earlier signals before it answers.
    fn ask(&self, numbers: &mut Vec<i32>) -> io::Result<()> {
        (&self.line).write_all(b"\n")?;
        // With no buffer to speak of, what follows the answer stays for the next question.
        for line in BufReader::with_capacity(1, &self.line).lines() {
            match line?.parse() {
                Ok(number) => numbers.push(number),
                Err(_) => return Ok(()),
            }
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }

    /// Returns the signal that it died of.
    fn end(&mut self) -> Option<i32> {
        let _ = self.process.kill();
        self.process.wait().ok()?.signal()
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        self.end();
    }
}
