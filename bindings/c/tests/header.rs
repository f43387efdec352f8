//! The header is what cbindgen makes of the source. `REFRESH=1` rewrites it.

use std::fs;
use std::path::Path;

#[test]
fn the_header_is_current() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let inline = fs::read_to_string(folder.join("src/inline.h")).unwrap();
    config.trailer = Some(format!("#pragma GCC visibility pop\n\n{inline}// NOLINTEND"));
    let mut generated = Vec::new();
    let builder = cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs"));
    builder.generate().unwrap().write(&mut generated);
    let path = folder.join("include/steptrace.h");
    if std::env::var_os("REFRESH").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(fs::read(path).unwrap() == generated, "run REFRESH=1 cargo test -p steptrace-c --test header");
}
