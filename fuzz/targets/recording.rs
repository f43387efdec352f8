//! A process's folder. The first byte picks a command, and the second whether checksums are made right.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[command, seal, ..], packed)) = input.split_first_chunk::<8>() else { return };
    let (folder, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    steptrace_testkit::packed::unpack(packed, seal % 8 != 7, folder.path());
    steptrace_fuzz::check(folder.path(), command, scratch.path());
});
