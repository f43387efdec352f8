//! Names the shared library, so that the loader finds one copy for all who link it, whatever path they gave.

fn main() {
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libsteptrace.so");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
