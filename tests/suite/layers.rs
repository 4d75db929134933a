//! Holds the code to the table of modules in ARCHITECTURE.md.

use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn imports_point_down_the_table_of_modules() {
    let page = include_str!("../../ARCHITECTURE.md");
    let table = page.split("## ").find(|section| section.starts_with("Modules")).unwrap();
    let cells = table.lines().filter_map(|row| row.split('|').nth(2));
    let modules: Vec<_> = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut imports = 0;
    for file in sources(&root).into_iter().filter(|file| !file.ends_with("lib.rs")) {
        let name = file.strip_prefix(&root).unwrap().to_str().unwrap();
        let own = name.split(['/', '.']).next().unwrap();
        let Some(rank) = modules.iter().position(|module| *module == own) else {
            panic!("the table lacks {own}");
        };
        for line in std::fs::read_to_string(&file).unwrap().lines() {
            let Some(path) = line.strip_prefix("use crate::") else { continue };
            let used = path.split([':', ';']).next().unwrap();
            assert!(!modules[..rank].contains(&used), "{name} imports {used}, which is above it");
            imports += 1;
        }
    }
    assert!(imports > 500, "only {imports} imports were found");
}
