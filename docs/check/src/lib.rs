//! One doctest, which type-checks every `rust` block in `docs/*.md` within `setting.rs`.

#[cfg(doctest)]
#[doc = include_str!(concat!(env!("OUT_DIR"), "/examples.md"))]
struct Manual;
