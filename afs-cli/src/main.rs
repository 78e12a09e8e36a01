//! The `afs` command.

fn main() -> std::process::ExitCode {
    afs_cli::run(std::env::args_os()).into()
}
