//! A shared library with its own copy of the recorder.

/// Records one region.
#[unsafe(no_mangle)]
pub extern "C" fn plugin_work(library: u64) {
    steptrace::region!("plugin", library = library).end();
}
