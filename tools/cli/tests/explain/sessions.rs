//! A training loop with another session's steps between its own.

use serde_json::json;
use steptrace_testkit::synthetic::Site;
use tempfile::TempDir;

use crate::job::*;
use crate::tool;

/// Two ranks train for 60 steps of 30 ms. `before` gives, for a rank and a step, the lengths of the steps of `validate`
/// that come before it. Each of those is followed by 0.1 ms in no span.
fn job(before: impl Fn(u64, u64) -> Vec<u64>) -> TempDir {
    const PAUSE_NS: u64 = 100 * US;
    let dir = tempfile::tempdir().unwrap();
    for number in 0..2 {
        rank(number).write(&dir, |recording| {
            let (mut main, mut ids, mut now_ns) = (recording.thread("main"), 0.., MS);
            for id in 0..60 {
                let delay = |rank| before(rank, id).iter().map(|ns| ns + PAUSE_NS).sum::<u64>();
                // Rank 1 ends last, so that a delay of rank 0 alone is in no gap between the steps' ends and starts.
                let end_ns = MS.max(now_ns - number * US) + delay(0).max(delay(1)) + 30 * MS + number * US;
                for (ns, id) in before(number, id).into_iter().zip(&mut ids) {
                    let (step, _) = main.begin_step(id, Some("validate"), now_ns);
                    main.span(Site::region("dense"), now_ns..now_ns + ns, &[]);
                    main.end(step, now_ns + ns);
                    now_ns += ns + PAUSE_NS;
                }
                main.step(id, now_ns..end_ns, |main| {
                    main.span(Site::region("dense"), now_ns..now_ns + 28 * MS, &[]);
                    main.span(Site::collective("AllReduce"), now_ns + 28 * MS..end_ns, &call(id, 2, 4096));
                });
                now_ns = end_ns;
            }
        });
    }
    dir
}

#[test]
fn a_validation_is_one_cause_however_short_its_steps_and_whoever_runs_it() {
    for ranks in [0..2, 0..1] {
        let dir = job(|rank, id| vec![900 * US; if ranks.contains(&rank) && id % 20 == 10 { 300 } else { 0 }]);
        let found = explain(&[], &dir);
        assert_eq!(
            found["session"]["name"],
            json!(null),
            "the validation has more events, and is not the main session"
        );
        let [finding] = &found["findings"].as_array().unwrap()[..] else { panic!("{found:#}") };
        assert_eq!(
            json!(["cause", "name", "pattern", "steps", "confidence"].map(|key| &finding[key])),
            json!(["other_steps", "validate", "periodic", 3, "shown"])
        );
        assert!((895 * MS..=900 * MS).contains(&finding["lost_ns"].as_u64().unwrap()), "{finding:#}");
        assert_says(&dir, " 300 steps of validate came before it, and took 300 ms with the time between them. ");
        assert_says(&dir, "The run also has the session validate (900 steps, typically 900 us, up to 900 us).");
        assert!(!explain(&["--session", ""], &dir).to_string().contains("also has"));
    }
}

#[test]
fn other_steps_before_every_step_are_usual_and_a_slow_op_in_one_is_named() {
    for ranks in [0..2, 0..1] {
        let lengths = |slow_ns| {
            let ranks = ranks.clone();
            move |rank, id| match ranks.contains(&rank) {
                true => vec![5 * MS, 5 * MS + if (rank, id) == (0, 40) { slow_ns } else { 0 }, 5 * MS],
                false => Vec::new(),
            }
        };
        let is_of_one_step = |finding: &String| !finding.contains("always");
        assert_eq!(patterns(&explain(&[], job(lengths(0)))).into_iter().find(is_of_one_step), None);
        let found = patterns(&explain(&[], job(lengths(200 * MS))));
        assert_eq!(found.into_iter().filter(is_of_one_step).collect::<Vec<_>>(), ["slow_op 0 dense once 40"]);
    }
}

/// One thread trains for 60 steps of 30 ms. Before every twentieth it runs 100 steps of `rollout`, each followed by `act`
/// and by time in no span. `added` lengthens one of those three, by the rollout's id.
fn rollouts(added: impl Fn(u64, &str) -> u64) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    rank(0).write(&dir, |recording| {
        let (mut main, mut ids, mut now_ns) = (recording.thread("main"), 0.., MS);
        for id in 0..60 {
            for id in ids.by_ref().take(if id % 20 == 10 { 100 } else { 0 }) {
                let [policy, act, idle] = ["policy", "act", "idle"].map(|name| MS + added(id, name));
                let (step, _) = main.begin_step(id, Some("rollout"), now_ns);
                main.span(Site::region("policy"), now_ns..now_ns + policy, &[]);
                main.end(step, now_ns + policy);
                main.span(Site::region("act"), now_ns + policy..now_ns + policy + act, &[]);
                now_ns += policy + act + idle;
            }
            let during = now_ns..now_ns + 30 * MS;
            main.step(id, during.clone(), |main| main.span(Site::region("dense"), during.clone(), &[]));
            now_ns = during.end;
        }
    });
    dir
}

#[test]
fn what_happens_among_other_steps_is_a_part_of_them_unless_it_takes_a_step_longer() {
    let whole = "other_steps 0 rollout";
    assert_eq!(
        findings(&explain(&[], rollouts(|id, _| u64::from(id % 7 == 3) * 8 * MS * u64::from(id % 100 < 90)))),
        [whole]
    );
    for (place, cause) in [("policy", "slow_op 0 policy"), ("act", "slow_op 0 act"), ("idle", "late_start 0 null")] {
        let found = explain(&[], rollouts(|id, name| u64::from((id, name) == (150, place)) * 2000 * MS));
        assert_eq!(findings(&found), [cause, whole]);
        assert!((1990..2010).contains(&(found["findings"][0]["lost_ns"].as_u64().unwrap() / MS)), "{found:#}");
    }
}

#[test]
fn diff_says_which_sessions_it_leaves_out() {
    let dir = rollouts(|_, _| 0);
    let says = |flags: &[&str]| {
        let words = [&["diff", dir.path().to_str().unwrap()], flags].concat();
        tool::steptrace(&words, &dir).exits(0).stdout.contains("The run also has the session rollout (300 steps, ")
    };
    assert_eq!([says(&[]), says(&["--session", "rollout"])], [true, false]);
}

#[test]
fn a_slow_step_of_another_session_is_pointed_out_and_an_empty_name_is_none() {
    let dir = tempfile::tempdir().unwrap();
    rank(0).write(&dir, |recording| {
        for (thread, sessions) in [("main", [None, Some("")]), ("a", [Some("even"); 2]), ("b", [Some("spiky"); 2])] {
            let mut thread = recording.thread(thread);
            for id in 0..20 {
                let session = sessions[id as usize % 2];
                let (step, _) = thread.begin_step(id, session, id * 10 * MS);
                thread.end(step, (id + 1) * 10 * MS + if (session, id) == (Some("spiky"), 19) { 390 * MS } else { 0 });
            }
        }
    });
    let found = explain(&[], &dir);
    assert_eq!([&found["session"]["name"], &found["session"]["steps"]], [&json!(null), &json!(20)]);
    assert_says(&dir, "Nothing stands out in the main session.");
    assert_says(&dir, "the session spiky (20 steps, typically 10.0 ms, up to 400 ms), and 1 more.");
}
