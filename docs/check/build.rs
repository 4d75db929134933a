//! Gathers the manual's Rust examples into one doctest, so that the pages need no hidden lines.

use std::path::Path;
use std::{env, fs, io};

/// What the examples take for granted. Its last function is repeated for each of them.
const SETTING: &str = include_str!("setting.rs");

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=..");
    let (shared, template) = SETTING.split_at(SETTING.find("async fn example").unwrap());
    let mut code = shared.to_owned();
    for entry in fs::read_dir("..")? {
        let path = entry?.path();
        let name = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".md"));
        let Some(page) = name.map(|name| name.replace('-', "_")) else { continue };
        let text = fs::read_to_string(&path)?;
        let mut lines = text.lines().zip(1..);
        while let Some((_, start)) = lines.find(|(line, _)| *line == "```rust") {
            let body = lines.by_ref().map(|(line, _)| line).take_while(|line| *line != "```");
            code += &template.replacen("example", &format!("{page}_line_{start}"), 1).replacen(
                "// The example.",
                &body.collect::<Vec<_>>().join("\n"),
                1,
            );
        }
    }
    let out = Path::new(&env::var_os("OUT_DIR").unwrap()).join("examples.md");
    fs::write(out, format!("```no_run,standalone_crate\n{code}fn main() {{}}\n```\n"))
}
