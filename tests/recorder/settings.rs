//! The variables and the builder.

use steptrace::{Builder, Category, Clock, Filter, Sampling, WhenFull, activity, instant, step};
use steptrace_decode::Description;
use steptrace_testkit::{Recorded, Scenario};

fn with(variables: &[(&str, &str)]) -> Scenario {
    variables.iter().fold(Scenario::new(), |scenario, (name, value)| scenario.env(name, value))
}

fn description(recorded: &Recorded) -> Description {
    recorded.run().processes()[0].description().clone()
}

fn bytes_on_disk(recorded: &Recorded) -> u64 {
    std::fs::read_dir(description(recorded).path).unwrap().map(|file| file.unwrap().metadata().unwrap().len()).sum()
}

fn levels() {
    instant!("1");
    instant!("2", level: 2);
    instant!("4", level: 4);
    activity!("cheap", "Op", expensive: false).end();
}

/// About 320 KiB.
fn flood() {
    (0..20_000u32).for_each(|index| instant!("tick", index = index));
}

#[test]
fn levels_are_read_as_people_write_them() {
    let cases: [(&[&str], &str); 5] = [
        (&["1", "on", "TRUE", " Yes ", "\"1\"", "'on',", "1\r\n", "user"], "1"),
        (&["2"], "1 2 cheap"),
        (&["4", "All"], "1 2 4 cheap"),
        (&["1,compute=2,memory=0", "Compute = 2, on,"], "1 cheap"),
        (&["all,user=0", "compute:2"], "cheap"),
    ];
    for (value, expected) in
        cases.iter().flat_map(|(values, expected)| values.iter().map(move |value| (value, expected)))
    {
        let recorded = with(&[("STEPTRACE", value)]).run(levels);
        assert_eq!(
            (recorded.decode().names().join(" ").as_str(), recorded.stderr.as_str()),
            (*expected, ""),
            "{value:?}"
        );
    }
}

#[test]
fn off_leaves_no_file_and_says_nothing() {
    for value in ["0", "off", "False", "NO", "", " ", "\"\"", "0,compute=0"] {
        let recorded = with(&[("STEPTRACE", value), ("STEPTRACE_BUFFER", "nonsense")]).run(levels);
        assert!(!recorded.dir.exists() && recorded.stderr.is_empty(), "{value:?}: {}", recorded.stderr);
    }
}

#[test]
fn each_bad_value_gives_one_line_and_the_program_runs_on() {
    let long = "x".repeat(10_000);
    for (name, value, form) in [
        ("STEPTRACE", "verbose", "on, off, all or standby"),
        ("STEPTRACE", "5", "0, 1, 2, 3, 4"),
        ("STEPTRACE", "1,cpu=2", "compute, inner"),
        ("STEPTRACE_BUFFER", "lots\nand \x1b[31mlots", "64KiB"),
        ("STEPTRACE_BUFFER", "-1M", "64KiB"),
        ("STEPTRACE_BUFFER", "64", "16 KiB"),
        ("STEPTRACE_BUDGET", "1,5G", "1.5 GB"),
        ("STEPTRACE_BUDGET", "0", "128 KiB"),
        ("STEPTRACE_WHEN_FULL", "block", "overwrite or stop"),
        ("STEPTRACE_CLOCK", &long, "auto or os"),
        ("STEPTRACE_RANK", "-1", "whole number"),
        ("STEPTRACE_SAMPLE", "0", "period"),
        ("STEPTRACE_SLOW_STEP", "sometimes", "expected"),
        ("STEPTRACE_CAPTURES", "many", "whole number"),
        ("STEPTRACE_CAPTURE_BUDGET", "big", "64KiB"),
        ("STEPTRACE_KEEP", "-2", "whole number"),
    ] {
        let recorded = with(&[(name, value)]).run(|| {
            levels();
            std::thread::spawn(levels).join().unwrap();
        });
        let line = recorded.stderr.strip_suffix('\n').unwrap_or_else(|| panic!("no line for {name}={value}"));
        assert!(line.contains(name) && line.contains(form) && !line.contains(char::is_control), "{line}");
        assert!(line.len() < 400 && recorded.dir.exists() == (name != "STEPTRACE"), "{line}");
        assert!(name == "STEPTRACE" || recorded.decode().names() == ["1", "1"]);
    }
}

#[test]
fn sizes_cap_what_is_kept() {
    for value in ["64KiB", "64k", " 64 KB ", "'65536'", "0.0625M,"] {
        let recorded = with(&[("STEPTRACE_BUFFER", value)]).run(flood);
        let kept = recorded.decode().counts().1;
        assert!((3500..4096).contains(&kept) && recorded.stderr.is_empty(), "{value:?} kept {kept}");
    }
    let recorded = with(&[("STEPTRACE_BUDGET", "0.25 mb")]).run(flood);
    assert!(bytes_on_disk(&recorded) <= 256 << 10 && recorded.decode().counts().2 > 0);
}

#[test]
fn words_are_read_in_any_case_and_quotes() {
    for (when_full, clock) in [("stop", "os"), (" 'STOP' ", "\"OS\",")] {
        let variables = [("STEPTRACE_WHEN_FULL", when_full), ("STEPTRACE_CLOCK", clock), ("STEPTRACE_BUFFER", "16K")];
        let recorded = with(&variables).run(flood);
        assert_eq!((recorded.decode().events[0].number("index"), description(&recorded).clock.as_str()), (0, "os"));
    }
}

#[test]
fn the_folder_can_be_relative_quoted_or_under_home() {
    for (value, expected) in
        [("", "steptrace.data"), ("a/b/", "a/b"), ("\"with space\"", "with space"), ("~/traces", "home/traces")]
    {
        with(&[("STEPTRACE_DIR", value), ("HOME", "home"), ("EXPECTED", expected)]).run(|| {
            let expected = std::env::current_dir().unwrap().join(std::env::var("EXPECTED").unwrap());
            assert_eq!(steptrace::recording_folder().unwrap().parent().unwrap(), expected);
        });
    }
}

#[test]
fn sampling_is_a_period_or_a_schedule() {
    for (value, expected) in
        [("4", [0, 4]), ("1/4", [0, 4]), ("Every 4th", [0, 4]), ("wait=2, warmup=1, active=1,", [3, 7])]
    {
        let recorded = with(&[("STEPTRACE_SAMPLE", value)]).run(|| (0..8).for_each(|id| step!(id).end()));
        assert!(recorded.decode().events.iter().map(|event| event.step).eq(expected.map(Some)), "{value:?}");
    }
}

#[test]
fn identity_comes_from_our_variables_or_else_the_launchers() {
    let slurm = [("SLURM_JOB_ID", "77"), ("SLURM_STEP_ID", "2"), ("SLURM_PROCID", "3"), ("SLURM_STEP_NUM_TASKS", "4")];
    let torchrun = [("TORCHELASTIC_RUN_ID", "job"), ("RANK", "5"), ("WORLD_SIZE", "8")];
    let open_mpi = [("PMIX_NAMESPACE", "mpi@1"), ("OMPI_COMM_WORLD_RANK", "1"), ("OMPI_COMM_WORLD_SIZE", "2")];
    let ours = [("STEPTRACE_RUN", " 'Exp 1' "), ("STEPTRACE_RANK", "\"6\",")];
    for (variables, expected) in [
        (vec![], (None, None, None)),
        (slurm.to_vec(), (Some("77.2"), Some(3), Some(4))),
        (open_mpi.to_vec(), (Some("mpi@1"), Some(1), Some(2))),
        (vec![("PMI_RANK", "2"), ("PMI_SIZE", "3")], (None, Some(2), Some(3))),
        (vec![("TORCHELASTIC_RUN_ID", "none"), ("RANK", "first")], (None, None, None)),
        ([&slurm[..], &torchrun].concat(), (Some("job"), Some(5), Some(8))),
        ([&ours[..], &torchrun].concat(), (Some("Exp 1"), Some(6), Some(8))),
    ] {
        let recorded = with(&variables).env("STEPTRACE_HOST", "node-7").run(levels);
        let found = description(&recorded);
        assert_eq!((found.run.as_deref(), found.rank, found.ranks), expected);
        assert_eq!((found.host.as_str(), recorded.stderr.as_str()), ("node-7", ""));
        let device = format!("/job:localhost/replica:0/task:{}/device:CPU:0", expected.1.unwrap_or(0));
        assert_eq!(recorded.decode().one("1").device, device);
    }
}

#[test]
fn the_builder_sets_everything_whatever_the_environment_says() {
    let recorded = with(&[("STEPTRACE", "4"), ("STEPTRACE_RANK", "1"), ("STEPTRACE_BUFFER", "nonsense")]).run(|| {
        let builder = Builder::new().dir(std::env::var_os("STEPTRACE_DIR").unwrap()).run("exp").rank(3).host("node");
        let builder = builder.buffer(16 << 10).budget(1 << 20).when_full(WhenFull::Stop).clock(Clock::Os);
        builder.filter(Filter::level(1).with(Category::Compute, 2)).sampling(Sampling::Every(2)).start().unwrap();
        for id in 1..3 {
            let _step = step!(id);
            levels();
        }
        flood();
    });
    let (found, decoded) = (description(&recorded), recorded.decode());
    assert_eq!((found.run.as_deref(), found.rank, &*found.host, &*found.clock), (Some("exp"), Some(3), "node", "os"));
    assert_eq!((&decoded.names()[..4], decoded.one("1").step), (&["1", "cheap", "step", "tick"][..], Some(2)));
    assert!(decoded.counts().1 < 1024 && decoded.counts().0 == 20_003 && recorded.stderr.is_empty());
}

#[test]
fn a_builder_that_cannot_start_says_why_and_another_can() {
    let recorded = Scenario::new().run(|| {
        std::fs::write("file", "").unwrap();
        let error = Builder::new().dir("file").start().unwrap_err().to_string();
        assert!(error.starts_with("cannot write to ") && error.contains("file: "), "{error}");
        Builder::from_env().start().unwrap();
        assert_eq!(Builder::from_env().start().unwrap_err().to_string(), "this process is already recording");
        levels();
    });
    assert_eq!((recorded.decode().names(), recorded.stderr.as_str()), (vec!["1"], ""));
}

#[test]
fn a_change_of_filter_is_recorded_and_open_spans_still_end() {
    let recorded = Scenario::new().run(|| {
        let early = steptrace::region!("early");
        steptrace::set_filter(Filter::OFF);
        let unrecorded = steptrace::region!("unrecorded");
        drop(early);
        steptrace::set_filter("0,compute=2".parse().unwrap());
        drop(unrecorded);
        levels();
    });
    let run = recorded.run();
    let filters: Vec<_> = run.processes()[0].settings_changes().iter().filter_map(|change| change.filter).collect();
    assert_eq!((filters, recorded.decode().names()), (vec!["1", "0", "0,compute=2"], vec!["early", "cheap"]));
}
