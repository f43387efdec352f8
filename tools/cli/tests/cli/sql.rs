//! `steptrace sql`. The interop tests run what it prints.

use std::path::Path;

use crate::tool::{command, run};

#[test]
fn every_script_of_the_source_tree_can_be_printed() {
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("sql").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let words = name.strip_prefix("views_").map_or(vec![name], |engine| vec!["views", "--engine", engine]);
        assert_eq!(run(command().arg("sql").args(words)).exits(0).stdout, std::fs::read_to_string(&path).unwrap());
    }
}

#[test]
fn a_folder_stays_text_and_an_unknown_name_lists_the_others() {
    let script = run(command().args(["sql", "Slowest-Steps.sql", "--tables", "it's"])).exits(0).stdout;
    assert!(script.starts_with("SET VARIABLE tables = 'it''s';\nCREATE") && script.ends_with("LIMIT 20;\n"));
    run(command().args(["sql", "slow"])).exits(2).says("op_totals, slowest_steps or stragglers");
}
