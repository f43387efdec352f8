use steptrace::{activity, instant, step};
use steptrace_decode::{Selection, StepChoice};
use steptrace_testkit::{Decoded, Scenario};

fn steps(decoded: &Decoded) -> Vec<(&str, Option<u64>)> {
    decoded.events.iter().filter(|event| event.name != "step").map(|event| (event.name.as_str(), event.step)).collect()
}

#[test]
fn a_context_carries_its_step_to_another_thread_even_with_steps_off() {
    for filter in ["1", "1,step=0"] {
        let recorded = Scenario::new().env("STEPTRACE", filter).run(|| {
            let context = step!(u64::MAX, session: "train", batch = 3).context();
            let work = move || {
                let entered = context.enter();
                activity!("inside", "Op").end();
                drop(entered);
                instant!("outside");
                instant!("by_context", step: context);
                instant!("by_id", step: 5);
            };
            std::thread::spawn(work).join().unwrap();
        });
        let decoded = recorded.decode();
        assert_eq!(
            steps(&decoded),
            [("inside", Some(u64::MAX)), ("outside", None), ("by_context", Some(u64::MAX)), ("by_id", Some(5))]
        );
        assert_eq!(decoded.all("step").count(), usize::from(filter == "1"));
    }
}

#[test]
fn step_guards_drop_in_any_order() {
    let recorded = Scenario::new().run(|| {
        let (first, second, third) = (step!(1), step!(2), step!(3));
        drop(first);
        instant!("a");
        drop(third);
        instant!("b");
        let detached = second.detach();
        instant!("c");
        detached.end();
    });
    assert_eq!(steps(&recorded.decode()), [("a", Some(3)), ("b", Some(2)), ("c", None)]);
}

#[test]
fn a_repeated_id_selects_the_latest_step() {
    let recorded = Scenario::new().run(|| {
        for name in ["earlier", "later"] {
            let _step = step!(7);
            instant!(name);
        }
    });
    let mut selection = Selection::default();
    selection.step = Some(StepChoice::new(7));
    assert_eq!(Decoded::select(&recorded.run(), &selection).names(), ["later", "step"]);
}

#[test]
fn a_steps_own_level_holds_for_it_alone() {
    let recorded = Scenario::new().env("STEPTRACE_SAMPLE", "2").run(|| {
        let detailed = step!(1, trace: 2).detach();
        for id in 2..4 {
            let _step = step!(id);
            activity!("expensive", "Op").end();
            activity!("cheap", "Op", expensive: false).end();
        }
        let _in_step = detailed.context().enter();
        activity!("cheap", "Op", expensive: false).end();
    });
    let decoded = recorded.decode();
    assert_eq!(steps(&decoded), [("expensive", Some(2)), ("cheap", Some(1))]);
    assert_eq!(decoded.counts(), (4, 4, 0, 0));
}

#[test]
fn device_work_is_kept_when_it_is_reported_during_a_step_that_is_not_sampled() {
    let recorded = Scenario::new().env("STEPTRACE_SAMPLE", "2").run(|| {
        let _step = step!(1);
        steptrace::device_work!("kernel", device: "/device:GPU:0", start: 5u64, end: 9u64, correlation: 1);
        instant!("left out");
    });
    assert_eq!(steps(&recorded.decode()), [("kernel", None)]);
}
