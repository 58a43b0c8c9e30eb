#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    animus_gate::fuzzing::actor(text);
});
