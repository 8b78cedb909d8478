//! The entry point of the `ghostswarm` binary.

fn main() -> std::process::ExitCode {
    ghostswarm::main()
}
