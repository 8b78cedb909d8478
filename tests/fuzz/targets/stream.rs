#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    ghostswarm_providers::fuzz::stream(input);
});
