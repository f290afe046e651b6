//! Starting the helper process.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::backend::loan;
use crate::fork::UnsharedFile;

/// Starts the helper. Returns it, and the pipe to its input.
pub(super) fn start(program: &Path) -> io::Result<(Child, UnsharedFile)> {
    match start_at(program) {
        #[cfg(unix)]
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => start_a_copy(program),
        outcome => outcome,
    }
}

fn start_at(program: &Path) -> io::Result<(Child, UnsharedFile)> {
    let mut input = Stdio::null();
    // A forked child must not keep the pipe open, or the helper would not see its app die.
    let pipe = UnsharedFile::open(|| {
        let (reader, writer) = io::pipe()?;
        input = reader.into();
        Ok(into_file(writer))
    })?;
    let mut command = Command::new(program);
    command.arg("helper").stdin(input).stdout(Stdio::piped());
    // The app borrows for itself, so that it can check on its lender while the helper is stopped.
    command.env_remove(loan::folder::VARIABLE);
    leave_process_group(&mut command);
    let child = command.spawn()?;
    pipe.share_if_asked()?;
    Ok((child, pipe))
}

/// For a package that was zipped without its exec bits. Its folder may be read-only, as on Lambda.
#[cfg(unix)]
fn start_a_copy(program: &Path) -> io::Result<(Child, UnsharedFile)> {
    use std::os::unix::fs::PermissionsExt;
    let folder = crate::scratch::Scratch::create(&std::env::temp_dir(), "keylatch-helper-")?;
    let copy = folder.path().join("keylatch");
    std::fs::copy(program, &copy)?;
    std::fs::set_permissions(&copy, std::fs::Permissions::from_mode(0o700))?;
    // A child that another thread has just forked may still have the copy open for writing.
    for _ in 0..100 {
        match start_at(&copy) {
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
            outcome => return outcome,
        }
    }
    start_at(&copy)
}

/// Ctrl-C is for the app, which may go on holding while it cleans up.
fn leave_process_group(command: &mut Command) {
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(command, 0);
    #[cfg(windows)]
    {
        const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
        std::os::windows::process::CommandExt::creation_flags(command, CREATE_NEW_PROCESS_GROUP);
    }
}

#[cfg(unix)]
fn into_file(pipe: io::PipeWriter) -> File {
    std::os::fd::OwnedFd::from(pipe).into()
}

#[cfg(windows)]
fn into_file(pipe: io::PipeWriter) -> File {
    std::os::windows::io::OwnedHandle::from(pipe).into()
}
