//! `steptrace report`. tests/interop/test_report.py opens the page in a browser.

use std::path::Path;

use steptrace_testkit::synthetic::{Process, Site, key};
use tempfile::{TempDir, tempdir};

use crate::tool::steptrace;

const MS: u64 = 1_000_000;

fn page(flags: &[&str], dir: impl AsRef<Path>) -> String {
    steptrace(&[&["report", "-o", "-"], flags].concat(), dir).exits(0).stdout
}

#[track_caller]
fn assert_shows(page: &str, texts: &[&str]) {
    for text in texts {
        assert!(page.contains(text), "{text:?} is not in:\n{:.30000}", page.split_once("</style>").unwrap().1);
    }
}

/// Each rank computes, receives from the next one and joins an all-reduce. Rank 1 is slow in step 3.
fn job(ranks: u64, steps: u64, name: impl Fn(u64, u64) -> String, device: impl Fn(u64) -> String) -> TempDir {
    let dir = tempdir().unwrap();
    for rank in 0..ranks {
        Process::new().run("job").rank(rank).write(&dir, |recording| {
            let (mut main, mut now_ns) = (recording.thread("main"), MS);
            let (from, to) = (device((rank + 1) % ranks), device(rank));
            for id in 0..steps {
                let (fault_ns, name) = (if id == 3 { 200 * MS } else { 0 }, name(rank, id));
                let computed_ns = now_ns + 5 * MS + if rank == 1 { fault_ns } else { 0 };
                let end_ns = now_ns + 10 * MS + fault_ns;
                main.step(id, now_ns..end_ns, |main| {
                    main.span(Site::activity(&name, &name), now_ns..computed_ns, &[]);
                    let route =
                        [(key::FROM, from.as_str().into()), (key::TO, to.as_str().into()), (key::BYTES, 1024.into())];
                    main.span(Site::transfer("halo"), computed_ns..computed_ns + MS, &route);
                    let call = [(key::GROUP, "all".into()), (key::SEQ, id.into()), (key::SIZE, ranks.into())];
                    main.span(Site::collective("AllReduce"), computed_ns + MS..end_ns, &call);
                });
                now_ns = end_ns;
            }
        });
    }
    dir
}

#[test]
fn the_page_marks_and_explains_the_slow_step() {
    let dir = job(3, 20, |_, _| "dense".to_owned(), |rank| format!("/job:a/task:{rank}/cpu"));
    let whole = page(&[], &dir);
    assert_shows(
        &whole,
        &["1 outlier above", "<a href=#slow-0 title=\"Step 3: 210 ms, an outlier\">", "\"op culprit\""],
    );
    assert_shows(
        &whole,
        &["rank 1 (straggler)", "20.0 KiB, 20 transfers: task:1 to task:0", "240 events written = 240"],
    );
    assert!(!whole.contains("task:0 to task:1") && !whole.contains("Left out"));
    assert_shows(&page(&["--step", "9"], &dir), &["The chosen step", "Step 9 <span>10.0 ms", "1 transfer: task:1"]);
    let file = dir.path().join("report.html");
    steptrace(&["report", "--step", "99", "-o", file.to_str().unwrap()], &dir).exits(1).says("no step 99");
    assert!(!file.exists());
}

#[test]
fn names_stay_text() {
    const NAME: &str = "</script><x y=\"'&\0\n";
    let page = page(&[], job(2, 12, |_, _| NAME.to_owned(), |rank| format!("{rank}{NAME}")));
    assert_shows(&page, &["&lt;/script&gt;&lt;x y=&quot;&#39;&amp;\\0\\n"]);
    assert_eq!([page.matches("</script>").count(), page.matches("<x").count(), page.matches('\0').count()], [1, 0, 0]);
}

#[test]
fn a_thousand_ranks_with_long_names_stay_under_ten_megabytes() {
    let padding = "\"".repeat(200);
    let dir = job(1024, 5, |rank, id| format!("{rank}.{id}{padding}"), |rank| format!("{rank}{padding}"));
    let page = page(&[], dir);
    assert!(page.len() < 10_000_000, "{}", page.len());
    assert_shows(&page, &["Left out: 3,122 rows", "Left out: 4,920 op types", "joins 32 of the 1,024 devices"]);
    assert_shows(&page, &["Left out: 992 processes", "Left out: 924 processes"]);
}

#[test]
fn many_steps_and_long_paths_are_drawn_together() {
    let dir = tempdir().unwrap();
    Process::new().write(&dir, |recording| {
        let (mut main, ops) =
            (recording.thread("main"), ["a", "b"].map(|name| recording.site(Site::activity(name, "Op"))));
        (0..8999).for_each(|id| _ = main.step(id, id * 100..id * 100 + 100, |_| {}));
        main.step(8999, MS..2 * MS, |main| {
            (0..5000).for_each(|at| main.span(ops[at as usize % 2], MS + at * 200..MS + at * 200 + 200, &[]));
        });
    });
    let page = page(&[], dir);
    assert_shows(&page, &["slowest of 30 steps", "Step 8999: 1.00 ms, an outlier", "Left out: 4,750 short parts"]);
    assert!(page.len() < 200_000, "{}", page.len());
}

#[test]
fn loss_shows_and_no_part_of_a_run_is_required() {
    let (dir, empty) = (tempdir().unwrap(), tempdir().unwrap());
    Process::new().write(&dir, |recording| {
        let mut main = recording.thread("main");
        main.span(Site::region("load"), 0..10, &[]);
        main.drop_event();
    });
    assert_shows(&page(&[], dir), &["2 events written = 1 decoded + 0 overwritten + 1 dropped", "No transfer"]);
    Process::new().write(&empty, |_| {});
    assert_shows(&page(&[], empty), &["0 events written"]);
    assert_shows(
        &page(&[], Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/data/format-1.0/recording")),
        &["dense"],
    );
}
