//! An archive. The first byte picks a command, and the second whether checksums are made right.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[command, seal, ..], archive)) = input.split_first_chunk::<8>() else { return };
    let (mut archive, scratch) = (archive.to_vec(), tempfile::tempdir().unwrap());
    if seal % 8 != 7 {
        steptrace_testkit::packed::reseal_archive(&mut archive);
    }
    let path = scratch.path().join("input.steptrace");
    std::fs::write(&path, archive).unwrap();
    steptrace_fuzz::check(&path, command, scratch.path());
});
