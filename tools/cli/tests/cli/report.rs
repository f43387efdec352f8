//! `steptrace report`. tests/interop/test_report.py opens the page in a browser.

use std::path::Path;

use steptrace_testkit::synthetic::{EventKind, Process, Site, key};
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
    assert_shows(&whole, &["<a href=#slow-0 class=cut title=\"Step 3: 210 ms\"><i class=outlier", "\"op culprit\""]);
    assert_shows(
        &whole,
        &["rank 1 (straggler)", "20.0 KiB, 20 transfers: task:1 to task:0", "240 events written = 240"],
    );
    assert!(!whole.contains("task:0 to task:1") && !whole.contains("Left out"));
    assert_shows(
        &page(&["--step", "9"], &dir),
        &["id=slow-0 open>\n<summary>Step 9 <span>10.0 ms", "1 transfer: task:1"],
    );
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
    assert_shows(&page, &["slowest of 32 steps", "Step 8999: 1.00 ms", "Left out: 4,750 short parts"]);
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

fn case(name: &str) -> String {
    page(&[], Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/data/cases/{name}.steptrace")))
}

#[test]
fn a_finding_has_its_pattern_its_cost_and_the_culprits_fields() {
    let page = case("pool-skew");
    assert_shows(&page, &["<dd>Once, in step 20<", "<dd>150 ms, 9% of the run<", "<dd>1.51 s, not 1.66 s<", "<dd>w3<"]);
    assert_shows(&page, &["<td>records <span class=note></span><td>20,000<td>5,000"]);
    assert_shows(&case("restart-hang"), &["Stood still for", "In attempt 0, rank 1 died", ">forward, 2.01 s</s>"]);
}

#[test]
fn each_thread_and_stream_has_a_lane_and_a_pause_is_drawn_before_its_step() {
    assert_shows(&case("pool-all"), &["<span>w0</span>", "<span>w1</span>", "<span>w2</span>", "<span>w3</span>"]);
    let page = case("device-behind");
    assert_shows(&page, &["<span>/device:GPU:0 stream 1</span>", ">synchronize, 315 ms</s>", ">attention, 310 ms</i>"]);
    assert_shows(&case("gc-between-steps"), &["after 300 ms in no step", "<s class=\"op culprit\"", ">gc, 300 ms</s>"]);
}

#[test]
fn each_session_and_counter_has_a_chart_and_the_page_is_the_same_each_time() {
    let page = case("server");
    assert_shows(&page, &["<strong>batch</strong>", "<strong>request</strong>", "<h3>kv_blocks</h3>", "KV cache full"]);
    assert!(page == case("server"));
}

#[test]
fn an_outlier_is_cut_off_and_labelled() {
    let page = page(&[], job(2, 20, |_, _| "dense".to_owned(), |rank| rank.to_string()));
    assert_shows(&page, &["class=cut title=\"Step 3: 210 ms\"", "<em>210 ms</em>"]);
    assert_eq!(page.matches("<i class=plain style=height:66.67%>").count(), 19);
}

#[test]
fn fields_threads_sessions_counters_and_warnings_stay_text() {
    const NAME: &str = "<x y=\"'>";
    let dir = tempdir().unwrap();
    Process::new().write(&dir, |recording| {
        let (mut main, mut now_ns) = (recording.thread(NAME), MS);
        let [field, severity, message] = [NAME, "severity", "message"].map(|name| recording.field(name));
        for id in 0..20 {
            let (step, _) = main.begin_step(id, Some(NAME), now_ns);
            let work =
                main.begin(Site::region("work"), now_ns, &[(field, if id == 9 { NAME } else { "usual" }.into())]);
            now_ns += if id == 9 { 200 * MS } else { 10 * MS };
            main.point(Site::new(EventKind::Counter, NAME), now_ns - MS, &[(key::VALUE, id.into())]);
            main.point(Site::instant(NAME), now_ns - MS, &[(severity, "WARN".into()), (message, NAME.into())]);
            main.end(work, now_ns);
            main.end(step, now_ns);
        }
    });
    let (page, text) = (page(&[], dir), "&lt;x y=&quot;&#39;&gt;");
    let places = ["<td>{}<td>usual", "<span>{}</span>", "<strong>{}</strong>", "<h3>{}</h3>", "</b> {}: {}</p>"];
    places.iter().for_each(|place| assert_shows(&page, &[&place.replace("{}", text)]));
    assert!(!page.contains("<x"));
}
