#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    animus_gate::fuzzing::schema_mapper(text);
});
