//! Another profiler's trace. The first byte picks a command. What imports at all must decode whole.
#![no_main]

use steptrace_decode::{Catalog, Context, Selection, Sink};

struct Ignore;

impl Sink for Ignore {}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&command, content)) = input.split_first() else { return };
    let scratch = tempfile::tempdir().unwrap();
    let (trace, archive) = (scratch.path().join("trace"), scratch.path().join("trace.steptrace"));
    std::fs::write(&trace, content).unwrap();
    match steptrace_import::import(&[trace], &Context::default(), std::fs::File::create(&archive).unwrap()) {
        // Any other error is the writer's, which has been given something impossible.
        Err(error) => return assert!(error.to_string().starts_with("cannot import"), "{error}"),
        Ok(imported) => assert!(imported.archive.processes > 0),
    }
    let catalog = Catalog::open([&archive]).unwrap();
    let report = catalog.load(catalog.runs()).decode(&Selection::default(), &mut Ignore);
    assert_eq!((report.damaged, report.events.overwritten, report.events.dropped), (0, 0, 0), "{:?}", report.damage);
    steptrace_fuzz::check(&archive, command, scratch.path());
});
