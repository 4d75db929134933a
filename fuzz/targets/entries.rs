#![no_main]

// LZ4 makes up to 255 bytes of one, and each of those can be a value, which is read several ways.
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    rapidash_fuzz::within(255 * 512, rapidash::fuzzing::entries, input);
});
