#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    rapidash_fuzz::within(1024, rapidash::fuzzing::log, input);
});
