#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| {
    ghostswarm_runs::llm::fuzz::calls(input);
});
