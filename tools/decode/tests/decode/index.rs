//! The index's rules for steps, links, times and what is missing.

use steptrace_decode::index::{MissingCause, OtherSide, StepNumber};
use steptrace_decode::{Batch, Event, Run, Selection, StepChoice};
use steptrace_testkit::synthetic::{EPOCH_NS, EventKind, Process, Recording, Site, StepState, Thread, Value, key};
use tempfile::TempDir;

/// A job whose ranks each record what `record` does.
fn job(ranks: u64, record: impl Fn(u64, &Recording)) -> (Run, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    for rank in 0..ranks {
        Process::new().run("job").rank(rank).buffer_bytes(32 << 10).write(&dir, |recording| record(rank, recording));
    }
    (crate::load(&dir), dir)
}

/// Each step's label and the starts of its occurrences.
fn steps(run: &Run) -> Vec<(String, Vec<u64>)> {
    let starts =
        |step: &steptrace_decode::index::Step<'_>| step.occurrences.iter().map(|one| one.start_ns - EPOCH_NS).collect();
    run.steps().iter().map(|step| (step.label(), starts(&step))).collect()
}

fn starts(run: &Run) -> Vec<Vec<u64>> {
    steps(run).into_iter().map(|(_, starts)| starts).collect()
}

fn each<T>(run: &Run, selection: &Selection, mut read: impl FnMut(Event<'_>) -> Option<T>) -> Vec<T> {
    let mut all = Vec::new();
    run.scan(selection, &mut |batch: &Batch<'_>| all.extend(batch.events().filter_map(&mut read)));
    all
}

fn wrap(thread: &mut Thread<'_>, at_ns: u64) {
    (0..10_000).for_each(|_| thread.point(Site::instant("filler"), at_ns, &[]));
}

#[test]
fn an_id_that_no_thread_opens_twice_is_one_step_whatever_the_times() {
    let (run, _dir) = job(2, |rank, recording| {
        for (name, start) in [("w0", 0), ("w1", 100)] {
            recording.thread(name).step(7, rank * 1000 + start..rank * 1000 + start + 10, |_| {});
        }
    });
    assert_eq!(starts(&run), [[0, 100, 1000, 1100]]);
    let step = run.steps().get(StepNumber::new(0));
    assert_eq!((step.duration_ns(), step.is_repeated, step.processes().count()), (10, false, 2));
}

#[test]
fn repeated_ids_join_by_overlap_and_then_by_order() {
    let repeated = |times: [&'static [u64]; 2]| {
        job(2, |rank, recording| {
            let mut main = recording.thread("main");
            times[rank as usize].iter().for_each(|&start| _ = main.step(0, start..start + 100, |_| {}));
        })
    };
    // Rank 1 comes late, and each of its steps also touches the one before.
    assert_eq!(starts(&repeated([&[0, 100, 200], &[95, 195]]).0), [vec![0], vec![100, 95], vec![200, 195]]);
    assert_eq!(starts(&repeated([&[0, 200], &[1000, 1200]]).0), [[0, 1000], [200, 1200]]);
    assert_eq!(starts(&repeated([&[0, 300, 900], &[0, 600, 900]]).0), [[0, 0], [300, 600], [900, 900]]);
    assert!(repeated([&[0, 200], &[0]]).0.steps().iter().all(|step| step.is_repeated));
}

#[test]
fn order_joins_nothing_after_a_ring_has_wrapped() {
    let (run, _dir) = job(2, |rank, recording| {
        let mut main = recording.thread("main");
        main.step(0, rank * 200..rank * 200 + 100, |_| {});
        if rank == 1 {
            wrap(&mut main, 400);
        }
        main.step(0, 1000 + rank * 200..1100 + rank * 200, |_| {});
    });
    assert_eq!(starts(&run), [[0], [1000], [1200]]);
    let causes =
        |process| run.missing(process, None, EPOCH_NS + 200..EPOCH_NS + 300).into_iter().map(|found| found.cause);
    assert!(causes(0).eq([]) && causes(1).eq([MissingCause::Overwritten]));
}

#[test]
fn detached_steps_of_one_process_never_merge() {
    let (run, _dir) = job(1, |_, recording| {
        for name in ["w0", "w1"] {
            let mut thread = recording.thread(name);
            let (open, _) = thread.begin_step(7, None, 0);
            let open = thread.detach(open);
            thread.end(open, 100);
        }
    });
    assert_eq!(starts(&run), [[0], [0]]);
}

#[test]
fn an_event_with_only_an_id_is_in_the_open_occurrence_or_the_nearest() {
    let (run, _dir) = job(2, |rank, recording| {
        let mut main = recording.thread("main");
        if rank == 0 {
            [100, 1000].into_iter().for_each(|start| _ = main.step(7, start..start + 500, |_| {}));
            return;
        }
        main.enter(StepState { id: 7, serial: StepState::BY_ID, ..StepState::NONE });
        [0, 590, 700, 900, 1100, 5000].into_iter().for_each(|at| main.point(Site::instant("x"), at, &[]));
    });
    let of = |event: Event<'_>| run.steps().of(&event).filter(|_| event.name() == "x").map(StepNumber::index);
    assert_eq!(each(&run, &Selection::default(), of), [0, 0, 0, 1, 1, 1]);
    assert!(run.steps().iter().map(|step| step.events()).eq([3, 3]));
}

#[test]
fn a_bare_id_means_the_session_with_most_events_of_those_that_have_it() {
    let record = |_, recording: &Recording| {
        let mut main = recording.thread("main");
        for (at, (session, id, events)) in
            (0..).zip([("train", 1, 1), ("train", 2, 9), ("input", 1, 2), ("input", 3, 1)])
        {
            let (open, _) = main.begin_step(id, Some(session), at);
            (0..events).for_each(|_| main.point(Site::instant(session), at, &[]));
            main.end(open, at);
        }
    };
    for (id, session, expected) in [
        (Some(1), None, "train"),
        (Some(3), None, "input"),
        (Some(1), Some("input"), "input input"),
        (None, Some("input"), "input input input"),
    ] {
        let ((run, _dir), mut selection) = (job(1, record), Selection::default());
        (selection.step, selection.session) = (id.map(StepChoice::new), session.map(str::to_owned));
        assert_eq!(each(&run, &selection, |event| Some(event.as_point()?.name().to_owned())).join(" "), expected);
        assert!(expected.starts_with(run.steps().session(&selection).unwrap().name.as_ref().unwrap()));
    }
}

fn given(start: u64, end: u64) -> [(u32, Value<'static>); 2] {
    [(key::START, Value::Unix(start)), (key::END, Value::Unix(end))]
}

#[test]
fn given_times_nest_by_containment_in_any_order_of_recording() {
    let (run, _dir) = job(1, |_, recording| {
        recording.thread("main").step(0, 0..1000, |main| {
            main.nest(Site::region("report"), 900..950, |main| {
                for (name, start, end) in
                    [("outer", 100, 600), ("left", 200, 400), ("inner", 250, 300), ("right", 350, 500)]
                {
                    main.span(Site::region(name), 900..900, &given(start, end));
                }
                main.span(Site::transfer("apart"), 900..900, &given(100, 200));
            });
        });
    });
    let found =
        each(&run, &Selection::default(), |event| Some(format!("{} {}", event.name(), event.as_span()?.self_ns())));
    assert_eq!(found, ["outer 200", "left 150", "inner 50", "right 150", "apart 100", "report 50", "step 450"]);
    let ids =
        each(&run, &Selection::default(), |event| event.as_span().map(|span| (span.id(), run.container_of(&span))));
    assert_eq!([0, 1, 2, 3].map(|at| ids[at].1), [6, 0, 1, 0].map(|at| Some(ids[at].0)));
}

#[test]
fn a_transfer_joins_within_its_step_even_if_the_id_repeats() {
    let route = [(key::FROM, "a".into()), (key::TO, "b".into())];
    let (run, _dir) = job(2, |rank, recording| {
        let mut main = recording.thread("main");
        for (start, sends) in [(0, 1), (1000, 1), (2000, 0), (3000, 2)] {
            main.step(0, start..start + 100, |main| match rank {
                0 => (0..sends).for_each(|_| main.point(Site::new(EventKind::Sent, "x"), start + 10, &route)),
                _ => main.span(Site::transfer("x"), start..start + 50, &route),
            });
        }
    });
    let links = run.links();
    assert!(links.transfers().map(|link| (link.wait_ns(), link.wire_ns())).eq([(10, 40); 2]));
    let found = each(&run, &Selection::default(), |event| {
        (event.kind() == EventKind::Transfer).then(|| links.other_side(&event))
    });
    assert!(matches!(
        found[..],
        [OtherSide::Joined(_), OtherSide::Joined(_), OtherSide::Missing, OtherSide::Ambiguous]
    ));
    assert_eq!((links.unjoined().receives, links.unjoined().ambiguous), (1, 3));
}

fn call(thread: &mut Thread<'_>, at_ns: u64, seq: u64, size: u64) {
    let facts = [(key::GROUP, "all".into()), (key::SEQ, seq.into()), (key::SIZE, size.into())];
    thread.span(Site::collective("AllReduce"), at_ns..at_ns + 50, &facts);
}

/// For each group, its members' ranks and last numbers.
fn groups(run: &Run) -> Vec<Vec<(u64, u64)>> {
    let members = |group: steptrace_decode::index::Group<'_>| {
        group.members.iter().map(|one| (one.rank.unwrap(), one.last_seq)).collect()
    };
    run.links().groups().map(members).collect()
}

#[test]
fn a_group_that_is_made_again_is_a_new_group() {
    let (run, _dir) = job(3, |rank, recording| {
        let mut main = recording.thread("main");
        // Buckets can be reduced in any order. Rank 2 never joins the second group.
        let seqs = [2, 1, 0, 3, 0, 1].into_iter().take(if rank == 2 { 4 } else { 6 });
        (0..).zip(seqs).for_each(|(turn, seq)| call(&mut main, turn * 100, seq, 3));
    });
    assert_eq!(groups(&run), [vec![(0, 3), (1, 3), (2, 3)], vec![(0, 1), (1, 1)]]);
    let calls = each(&run, &Selection::default(), |event| run.links().call_of(&event.as_span()?));
    assert!(
        calls[6..12]
            .iter()
            .map(|call| (call.id.group.index(), call.member))
            .eq([0, 0, 0, 0, 1, 1].map(|group| (group, 1)))
    );
}

#[test]
fn threads_are_members_only_if_they_make_the_same_calls() {
    let on_two_threads = |stride: usize| {
        job(2, |_, recording| {
            for first in 0..2 {
                let (mut thread, seqs) = (recording.thread("worker"), first * (stride as u64 - 1)..6);
                seqs.step_by(stride).for_each(|seq| call(&mut thread, seq * 100, seq, 4 / stride as u64));
            }
        })
    };
    assert_eq!(groups(&on_two_threads(1).0), [[(0, 5), (0, 5), (1, 5), (1, 5)]]);
    assert_eq!(groups(&on_two_threads(2).0), [[(0, 5), (1, 5)]]);
}

#[test]
fn time_with_all_levels_at_zero_is_missing() {
    let (run, _dir) = job(1, |_, recording| {
        [(0, "1"), (100, "0"), (200, "1")].into_iter().for_each(|(at, filter)| recording.note(at, key::FILTER, filter));
        recording.thread("main").step(0, 0..300, |_| {});
    });
    let [missing] = run.missing(0, Some(1), EPOCH_NS + 150..EPOCH_NS + 300)[..] else { panic!() };
    assert_eq!(
        (missing.cause, missing.start_ns, missing.end_ns),
        (MissingCause::SwitchedOff, EPOCH_NS + 150, EPOCH_NS + 200)
    );
}

#[test]
fn time_outside_the_sampled_steps_is_missing() {
    let recorded = steptrace_testkit::Scenario::new().env("STEPTRACE_SAMPLE", "2").run(|| {
        (0..40).for_each(|id| steptrace::step!(id).end());
    });
    let run = recorded.run();
    let [first, second] = [0, 1].map(|at| run.steps().get(StepNumber::new(at)));
    let [missing] = run.missing(0, None, first.start_ns()..second.end_ns())[..] else { panic!() };
    assert_eq!(
        (missing.cause, missing.start_ns, missing.end_ns),
        (MissingCause::NotSampled, first.end_ns(), second.start_ns())
    );
}
