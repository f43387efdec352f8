use steptrace_testkit::Scenario;

#[test]
fn only_this_programs_ended_recordings_are_removed_and_only_when_asked() {
    let scratch = tempfile::tempdir().unwrap();
    let start = |name: &str, settings: &[(&str, &str)]| {
        let scenario = Scenario::new().dir(scratch.path()).env("STEPTRACE_RUN", name);
        let mut running =
            settings.iter().fold(scenario, |scenario, (name, value)| scenario.env(name, value)).spawn(|| {
                steptrace::instant!("event");
                println!("folder {}", steptrace::recording_folder().unwrap().display());
                std::io::stdin().lines().next();
            });
        (std::path::PathBuf::from(running.wait_for("folder")), running)
    };
    let runs = || {
        steptrace_decode::Catalog::open([scratch.path()])
            .unwrap()
            .runs()
            .iter()
            .map(|run| run.id().to_owned())
            .collect::<Vec<_>>()
    };
    let _live = start("live", &[]);
    start("other host", &[("STEPTRACE_HOST", "elsewhere")]).1.wait();
    let (annotated, oldest) = start("oldest", &[]);
    oldest.kill();
    std::fs::write(annotated.join("notes.txt"), "mine").unwrap();
    let (plain, older) = start("older", &[]);
    older.wait();
    start("newer", &[]).1.wait();
    assert_eq!(runs().len(), 5);
    start("restart", &[("STEPTRACE_KEEP", "1")]).1.wait();
    assert_eq!(runs(), ["live", "other host", "newer", "restart"]);
    assert!(annotated.join("notes.txt").exists() && !plain.exists());
}
