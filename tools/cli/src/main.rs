//! The `steptrace` tool.

fn main() -> std::process::ExitCode {
    steptrace_cli::main()
}
