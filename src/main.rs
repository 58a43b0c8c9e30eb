//! The `animus` command.

fn main() -> std::process::ExitCode {
    animus_gate::run_command_line()
}
