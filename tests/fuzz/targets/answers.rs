#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| {
    ghostswarm_agents::swarm::fuzz::answers(input);
});
