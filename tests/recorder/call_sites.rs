//! Call sites made at run time.

use std::collections::BTreeSet;

use steptrace::{Builder, CallSite, Category, EventKind, Name, StepContext, Value};
use steptrace::{activity, annotation, collective, counter, device_work, instant, launch, region, schedule};
use steptrace::{sent, step, transfer};
use steptrace_testkit::Scenario;

const START: u64 = 1_800_000_000_000_000_000;

fn site(kind: EventKind, name: &str, options: &[&str]) -> CallSite {
    CallSite::builder(kind).name(name).options(options).register().unwrap()
}

fn with_macros() {
    let _step = step!(7, session: "train", batch = 64);
    let load = region!("load", category: Input, level: 2, rows = 3, ratio = 0.5, layout = "row", shape = [2u64, 3]);
    let _op = activity!(String::from("dense"), "MatMul", device: "gpu", after: load);
    let _tag = annotation!("conv", Name::new("Conv2D"));
    launch!("kernel", correlation: 17);
    device_work!("kernel", device: "gpu", start: START, end: START + 40, correlation: 17);
    sent!("gradient", from: "a", to: "b", bytes: 8);
    transfer!("gradient", from: "a", to: "b").end();
    collective!("AllReduce", group: "dp", seq: 12).end();
    counter!("depth", -3);
    region!("run", follows: schedule!("task")).end();
    region!("given", start: START, end: START + 5).end();
    instant!("elsewhere", step: 9u64, hit = true);
}

fn with_call_sites() {
    let step = CallSite::builder(EventKind::Step).options(["session"]).fields(["batch"]).register().unwrap();
    let _step = step.begin_step(7, None, &["train".into(), 64.into()]);
    let load = CallSite::builder(EventKind::Region).name("load").category(Category::Input).level(2);
    let load = load.fields(["rows", "ratio", "layout", "shape"]).register().unwrap();
    let load = load.begin(&[3.into(), 0.5.into(), "row".into(), (&[2u64, 3]).into()]);
    let op = CallSite::builder(EventKind::Activity).op_type("MatMul").options(["name", "device"]).register().unwrap();
    let _op = op.begin_after(load, &["dense".into(), "gpu".into()]);
    let _tag = site(EventKind::Annotation, "conv", &["op_type"]).begin(&[(&Name::new("Conv2D")).into()]);
    site(EventKind::Launch, "kernel", &["correlation"]).record(&[17.into()]);
    let work = site(EventKind::DeviceWork, "kernel", &["device", "start", "end", "correlation"]);
    work.record(&["gpu".into(), START.into(), (START + 40).into(), 17.into()]);
    site(EventKind::Sent, "gradient", &["from", "to", "bytes"]).record(&["a".into(), "b".into(), 8.into()]);
    site(EventKind::Transfer, "gradient", &["from", "to"]).begin(&["a".into(), "b".into()]).detach().end();
    site(EventKind::Collective, "AllReduce", &["group", "seq"]).begin(&["dp".into(), 12.into()]).detach().end();
    site(EventKind::Counter, "depth", &["value"]).begin(&[(-3).into()]).end();
    let flow = site(EventKind::Schedule, "task", &[]).record(&[]);
    site(EventKind::Region, "run", &["follows"]).begin(&[(&flow).into()]).end();
    site(EventKind::Region, "given", &["start", "end"]).record(&[START.into(), (START + 5).into()]);
    let _in_step = StepContext::of_id(9).enter();
    CallSite::builder(EventKind::Instant).name("elsewhere").fields(["hit"]).register().unwrap().record(&[true.into()]);
}

#[test]
fn every_kind_records_what_its_macro_does() {
    let bodies = [("macros", with_macros as fn()), ("sites", with_call_sites)];
    let recorded = bodies.map(|(label, body)| Scenario::new().label(label).env("STEPTRACE", "2").run(body));
    let [expected, found] = recorded.map(|recorded| {
        let describe = |mut it: steptrace_testkit::OwnedEvent| {
            // Times and places differ.
            it.options.retain(|key, _| !matches!(*key, "file" | "line"));
            it.options.entry("scheduled").and_modify(String::clear);
            let given = (it.start_ns == START).then_some(it.end_ns);
            format!(
                "{:?}",
                (
                    it.kind,
                    it.name,
                    it.op_type,
                    it.category,
                    it.level,
                    it.step,
                    it.device,
                    it.annotation,
                    it.options,
                    it.fields,
                    given
                )
            )
        };
        recorded.decode().events.into_iter().map(describe).collect::<BTreeSet<_>>()
    });
    assert_eq!((found.len(), found), (14, expected));
}

#[test]
fn a_site_made_before_recording_obeys_the_filter_and_sampling_and_keeps_all_its_values_across_blocks() {
    let recorded = Scenario::new().env("STEPTRACE", "0").run(|| {
        let wide = CallSite::builder(EventKind::Region).name("wide").location("train.py", 12);
        let wide = wide.fields((0..32).map(|index| format!("f{index}"))).register().unwrap();
        let fine = CallSite::builder(EventKind::Instant).name("fine").level(2).register().unwrap();
        let step = CallSite::builder(EventKind::Step).register().unwrap();
        assert!(!wide.is_enabled() && !wide.begin(&[]).is_recording());
        Builder::from_env().filter("1".parse().unwrap()).sampling("2".parse().unwrap()).start().unwrap();
        let values: Vec<Value<'_>> = (0..40u64).map(Value::from).collect();
        for (id, level) in [(0, None), (1, None), (3, Some(2))] {
            let _step = step.begin_step(id, level, &[]);
            assert_eq!((wide.is_enabled(), fine.is_enabled()), (id != 1, id == 3));
            (0..500).for_each(|_| wide.begin(&values).end());
            fine.record(&[]);
        }
    });
    let decoded = recorded.decode();
    assert_eq!(["step", "wide", "fine"].map(|name| decoded.all(name).count()), [2, 1000, 1]);
    assert!(decoded.all("wide").all(|wide| wide.fields.len() == 32 && wide.number("f31") == 31));
}

#[test]
fn values_that_are_missing_or_of_the_wrong_type_are_left_out_and_a_wrong_call_warns() {
    let recorded = Scenario::new().run(|| {
        let sent = CallSite::builder(EventKind::Sent).name("sent").options(["from", "to", "bytes", "start"]);
        let sent = sent.fields(["none", "kept", "missing"]).register().unwrap();
        sent.record(&["a".into(), 5.into(), "many".into(), 0.5.into(), Value::NONE, 1.into()]);
        assert!(!sent.begin_step(1, None, &[]).is_recording());
        assert!(!site(EventKind::Step, "step", &[]).begin(&[]).is_recording());
    });
    let decoded = recorded.decode();
    assert_eq!(decoded.names(), ["sent"]);
    let sent = decoded.one("sent");
    assert_eq!(["from", "to", "bytes", "start"].map(|key| sent.options.contains_key(key)), [true, false, false, false]);
    assert!(sent.fields.keys().eq(["kept"]), "{:?}", sent.fields);
    assert_eq!(recorded.stderr.matches("`begin_step`").count(), 2, "{}", recorded.stderr);
}

#[test]
fn a_site_that_is_wrong_is_refused_with_the_cause() {
    let named = |kind| CallSite::builder(kind).name("x");
    for (site, cause) in [
        (CallSite::builder(EventKind::Region), "a call site of the kind `Region` needs `name`"),
        (named(EventKind::Activity), "needs `op_type`"),
        (named(EventKind::Collective).options(["group"]), "needs `seq`"),
        (named(EventKind::Region).options(["bytes"]), "has no option `bytes`"),
        (named(EventKind::Region).options(["level"]), "has no option `level`"),
        (named(EventKind::Instant).options(["end"]), "has no option `end`"),
        (named(EventKind::Region).fields(["f"; 33]), "at most 32"),
        (named(EventKind::Release), "cannot be made"),
    ] {
        let error = site.register().unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
