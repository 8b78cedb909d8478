fn main() -> std::process::ExitCode {
    ghostswarm::main()
}
