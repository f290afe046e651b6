fn main() {
    std::process::exit(keylatch_cli::main(
        "keylatch-terraform",
        std::env::args_os().skip(1).collect(),
    ));
}
