//! `steptrace summary --by`

use serde_json::{Value as Json, json};
use steptrace_analysis::summary::summary_by;
use steptrace_decode::{Catalog, Context, Selection};
use steptrace_format::layout::mix;
use steptrace_testkit::synthetic::{EventKind, Process, Site, Value, key};
use tempfile::{TempDir, tempdir};

use crate::conditions::job;
use crate::tool::{column, items, json, steptrace};

/// Each value of one name, with its count.
fn groups(dir: &TempDir, key: &str, name: &str, filters: &[&str]) -> Json {
    let summary = json(&[&["summary", "--by", key], filters].concat(), dir);
    let of_name = items(&summary["groups"]).iter().filter(|group| group["name"] == name);
    of_name.map(|group| json!([group["by"][key], group["count"]])).collect()
}

#[test]
fn each_key_divides_a_name_as_it_says() {
    let dir = job();
    let cases = [
        ("batch", "own", json!([[1, 8]])),
        ("batch", "by id", json!([[2, 1], [4, 1], [6, 1], [8, 1], [102, 1], [104, 1], [106, 1], [108, 1]])),
        ("batch", "outside", json!([[null, 8]])),
        ("loss", "entered", json!([[0.25, 2], [1.0 / 3.0, 2], [0.5, 2], [1, 2]])),
        ("tenant", "plain", json!([["eu-west", 4], ["us-east", 4]])),
        ("field:tenant", "own", json!([[null, 8]])),
        ("bytes", "sum", json!([[1024, 2], [2048, 2], [3072, 2], [4096, 2]])),
        ("Rank", "step", json!([[0, 4], [1, 4]])),
        ("thread", "entered", json!([["worker", 8]])),
        ("step", "own", json!([[1, 2], [2, 2], [3, 2], [4, 2]])),
        ("time:25us", "own", json!([[0, 4], [25_000, 4]])),
    ];
    for (key, name, expected) in cases {
        assert_eq!(groups(&dir, key, name, &[]), expected, "{key} {name}");
    }
    let filters = ["--name", "entered", "--process", "1", "--where", "batch>104"];
    assert_eq!(groups(&dir, "loss", "entered", &filters), json!([[0.25, 1], [1.0 / 3.0, 1]]));
}

#[test]
fn the_summary_beside_the_groups_is_the_plain_one() {
    let dir = job();
    for key in ["loss", "tenant", "device", "host", "process", "tid", "session"] {
        let mut grouped = json(&["summary", "--by", key], &dir);
        grouped.as_object_mut().unwrap().retain(|key, _| !key.ends_with("groups"));
        assert_eq!(grouped, json(&["summary"], &dir), "{key}");
    }
}

/// 100,000 spans of two names, and a counter. `size` has thousands of values, and `user` never repeats.
fn crowd() -> TempDir {
    let dir = tempdir().unwrap();
    Process::new().write(&dir, |recording| {
        let sites = ["even", "odd"].map(|name| recording.site(Site::region(name).fields(&["size", "share", "user"])));
        let (mut thread, depth) = (recording.thread("main"), recording.site(Site::new(EventKind::Counter, "depth")));
        for n in 0..100_002 {
            let (size, user) = (mix(n, 0) % (n / 20 + 1), format!("user {n}"));
            let values = [size.into(), Value::Float(size as f64 / 7.0 - 100.0), Value::Inline(&user)];
            thread.span(
                sites[n as usize % 2],
                n * 9000..n * 9000 + size,
                &Vec::from_iter((key::SITE_FIELD..).zip(values)),
            );
            thread.point(depth, n * 9000 + 8000, &[(key::VALUE, Value::Float(n as f64 * 0.1))]);
        }
    });
    dir
}

#[test]
fn many_numbers_go_in_ranges_that_do_not_depend_on_the_threads() {
    let dir = crowd();
    let run = Catalog::open([&dir]).unwrap().load_newest();
    for key in ["size", "share"] {
        let [one, many] = [1, 64].map(|threads| {
            let context = Context::default().with_threads(threads);
            json!(summary_by(&run, &Selection::default(), &key.parse().unwrap(), &context).unwrap())
        });
        assert!(one == many);
        let groups: Vec<_> = items(&one["groups"]).iter().filter(|group| group["name"] == "odd").collect();
        assert!((12..=32).contains(&groups.len()), "{}", groups.len());
        assert_eq!(groups.iter().map(|group| group["count"].as_u64().unwrap()).sum::<u64>(), 50_001);
        // A span lasts as long as its size.
        for group in groups.iter().filter(|group| key == "size" && group["by"][key].is_object()) {
            let [from, below] = ["from", "below"].map(|end| group["by"][key][end].as_u64().unwrap());
            assert!(["mean_ns", "max_ns"].iter().all(|time| (from..below).contains(&group[time].as_u64().unwrap())));
        }
    }
    let by_time = json(&["summary", "--by", "time:450ms", "--name", "depth"], &dir);
    assert_eq!(column(&by_time["point_groups"], "min"), json!([0, 5000, 10_000]));
}

#[test]
fn too_many_groups_are_refused_and_many_are_cut() {
    let dir = crowd();
    steptrace(&["summary", "--by", "user"], &dir).exits(2).says("the limit of 100,000");
    let words = ["summary", "--by", "user", "--name", "odd", "--to", "1800us"];
    assert!(steptrace(&words, &dir).exits(0).stdout.ends_with("and 35 more; --top 0 prints all\n"));
    assert_eq!(steptrace(&[&words[..], &["--top", "0"]].concat(), &dir).stdout.matches("\nodd ").count(), 100);
}

#[test]
fn an_unknown_key_lists_the_fields() {
    let dir = job();
    steptrace(&["summary", "--by", "batches"], &dir).exits(2).says("the fields are batch, bytes, loss, tenant");
    steptrace(&["summary", "--by", "time"], &dir).exits(2).says("such as time:10s");
    let text = steptrace(&["summary", "--by", " 'tenant' "], &dir).exits(0).stdout;
    assert!(text.contains("us-east") && text.ends_with("Left out for having no tenant: 6 names\n"), "{text}");
}

/// A filter that keeps everything has the steps' fields read in a pass of their own.
#[test]
fn the_fields_of_steps_give_the_same_groups_in_one_pass_as_in_two() {
    // Rings that wrap lose the spans of steps whose other events are still there. A second rank has some of those.
    for (ranks, buffer_bytes) in [(1, 64 << 20), (1, 256 << 10), (2, 256 << 10)] {
        let dir = tempdir().unwrap();
        for rank in 0..ranks {
            Process::new().run("job").rank(rank).buffer_bytes(buffer_bytes << rank).write(&dir, |recording| {
                let (mut main, mut worker) = (recording.thread("main"), recording.thread("worker"));
                let [size, padding] = ["size", "padding"].map(|name| recording.field(name));
                for id in 0..6000 {
                    let (start, session) = (id * 1000, (id % 7 == 0).then_some("other"));
                    let (open, step) = main.begin_step(id, session, start);
                    let fields = [(padding, Value::Uints(&[0; 9])), (size, (mix(id, rank) % 9).into())];
                    main.amend(&open, &fields[..2 - session.iter().count()]);
                    main.end(open, start + 900);
                    worker.enter(step);
                    let bytes = [(key::BYTES, id.into())];
                    worker.span(Site::region("work"), start..start + id % 800, &bytes[..id as usize % 2]);
                }
            });
        }
        let by_size = |filters: &[&str]| json(&[&["summary", "--by", "size"], filters].concat(), &dir);
        assert_eq!(by_size(&[]), by_size(&["--name", "*"]));
    }
}
