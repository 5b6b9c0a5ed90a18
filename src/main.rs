fn main() -> std::process::ExitCode {
    claimant::main()
}
