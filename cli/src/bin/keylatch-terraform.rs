//! A launcher for `keylatch terraform`, which is installed beside it. A wheel cannot hold a link.

use std::env;
use std::process::{Command, exit};

fn main() {
    let own = env::current_exe()
        .and_then(|own| own.canonicalize())
        .unwrap_or_default();
    let mut command =
        Command::new(own.with_file_name(format!("keylatch{}", env::consts::EXE_SUFFIX)));
    command.arg("terraform").args(env::args_os().skip(1));
    #[cfg(unix)]
    let error = std::os::unix::process::CommandExt::exec(&mut command);
    #[cfg(windows)]
    let error = {
        // The console sends Ctrl-C to the command too; this process only has to outlive it.
        let _ = ctrlc::set_handler(|| ());
        match command.status() {
            Ok(status) => exit(status.code().unwrap_or(1)),
            Err(error) => error,
        }
    };
    eprintln!(
        "keylatch: cannot run {:?}: {error}; reinstall keylatch",
        command.get_program()
    );
    exit(1);
}
