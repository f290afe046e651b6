//! The `keylatch` executable.

fn main() {
    std::process::exit(keylatch_cli::main(std::env::args_os().skip(1).collect()));
}
