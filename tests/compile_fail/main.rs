//! Each file breaks one rule of a derive, and its snapshot holds what the compiler says.
//! Run with `TRYBUILD=overwrite` to rewrite the snapshots.

#[test]
fn mistakes_are_compile_errors() {
    trybuild::TestCases::new().compile_fail("tests/compile_fail/*/*.rs");
}
