#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| {
    ghostswarm_actors::llm::fuzz::calls(input);
});
