use std::ops::Range;

use super::*;
use crate::description::Role;

const MS: u64 = 1_000_000;

#[derive(Clone)]
struct Made {
    who: Description,
    during_ms: Range<u64>,
    end: End,
    took_part: bool,
}

/// A process that takes steps and exits. `lineage` starts with its own id.
fn process(lineage: &[u64], during_ms: Range<u64>) -> Made {
    let who = Description {
        id: lineage[0],
        lineage: lineage.to_vec(),
        started_ns: during_ms.start * MS,
        ..Description::default()
    };
    Made { who, during_ms, end: End::Exited, took_part: true }
}

impl Made {
    fn with(mut self, change: impl FnOnce(&mut Description)) -> Self {
        change(&mut self.who);
        self
    }

    fn rank(self, rank: u64, ranks: u64) -> Self {
        self.with(|who| (who.rank, who.ranks) = (Some(rank), Some(ranks)))
    }

    fn restarts(self, count: u64) -> Self {
        self.with(|who| who.restarts = Some([0, count]))
    }

    fn meets_at(self, address: &str) -> Self {
        self.with(|who| who.rendezvous = Some(address.to_owned()))
    }

    fn fork(self) -> Self {
        self.with(|who| who.is_fork = true)
    }

    fn killed(self) -> Self {
        Self { end: End::Unmarked, ..self }
    }

    fn idle(self) -> Self {
        Self { took_part: false, ..self }
    }
}

fn lives(all: &[Made]) -> Vec<Life<'_>> {
    assert!(all.is_sorted_by_key(|made| made.who.started_ns));
    all.iter().map(|made| Life { who: &made.who, last_seen_ns: made.during_ms.end * MS, end: made.end }).collect()
}

fn runs_of(all: &[Made]) -> Vec<Vec<usize>> {
    runs(&lives(all))
}

/// For each process its attempts, and an `h` if it is a helper.
fn attempts_of(all: &[Made]) -> String {
    let took_part: Vec<_> = all.iter().map(|made| made.took_part).collect();
    let show = |Membership { attempts, role }| {
        attempts.map(|number| number.to_string()).collect::<String>() + if role == Role::Helper { "h" } else { "" }
    };
    attempts(&lives(all), &took_part).into_iter().map(show).collect::<Vec<_>>().join(" ")
}

#[test]
fn processes_that_follow_one_another_are_separate_runs() {
    let service: Vec<_> = (0..3).map(|n| process(&[10 + n, 1], n * 150..n * 150 + 50).killed()).collect();
    assert_eq!(runs_of(&service), [[0], [1], [2]]);
    let rank = |id, rank, start_ms| process(&[id, 1], start_ms..start_ms + 50).rank(rank, 2).killed();
    assert_eq!(runs_of(&[rank(10, 0, 0), rank(11, 1, 1), rank(12, 1, 150), rank(13, 0, 151)]), [[0, 1], [2, 3]]);
}

#[test]
fn siblings_join_if_they_were_alive_at_once() {
    let (first, second) = (process(&[10, 1], 0..0).killed(), process(&[11, 1], 5..5).killed());
    assert_eq!(runs_of(&[first.clone(), second.with(|who| who.live_siblings = vec![10])]), [[0, 1]]);
    let both = [process(&[10, 1], 0..9), process(&[11, 1], 5..20)];
    assert_eq!(runs_of(&both), [[0, 1]]);
    assert_eq!(runs_of(&[both[0].clone().meets_at("a:1"), both[1].clone().meets_at("a:2")]), [[0], [1]]);
}

#[test]
fn ranks_on_several_hosts_join_without_an_id() {
    let rank = |rank: u64, during_ms| process(&[10 + rank, 20 + rank], during_ms).rank(rank, 2).meets_at("a:1");
    assert_eq!(runs_of(&[rank(0, 0..90), rank(1, 30..90)]), [[0, 1]]);
    assert_eq!(runs_of(&[rank(0, 0..90), rank(1, 30..90).meets_at("b:1")]), [[0], [1]]);
    assert_eq!(runs_of(&[rank(0, 0..90), rank(1, 30..90).rank(1, 3)]), [[0], [1]]);
    assert_eq!(runs_of(&[rank(0, 0..20), rank(1, 30..90)]), [[0], [1]]);
    // The first waited for the second without a word, and then the job was killed.
    assert_eq!(runs_of(&[rank(0, 0..1).killed(), rank(1, 30_000..30_001).killed()]), [[0, 1]]);
}

#[test]
fn rivals_for_a_rank_join_by_ancestor_or_not_at_all() {
    let rank = |id: u64, launcher| process(&[id, id + 100, launcher, 1], id..90).rank(id % 2, 2);
    assert_eq!(runs_of(&[rank(10, 5), rank(11, 6), rank(12, 6), rank(13, 5)]), [[0, 3], [1, 2]]);
    assert_eq!(runs_of(&[rank(10, 5), rank(11, 6), rank(12, 7)]), [[0], [1], [2]]);
}

#[test]
fn an_id_that_record_made_up_gives_way() {
    let made_up =
        |made: Made, id: &str| made.with(|who| (who.run, who.made_up_run) = (Some(id.into()), Some(id.into())));
    let rank = |rank: u64, id| made_up(process(&[10 + rank, 20 + rank], 0..90).rank(rank, 2), id);
    assert_eq!(runs_of(&[rank(0, "x"), rank(1, "y")]), [[0, 1]]);
    let launched = |made: Made, id: &str| made.with(|who| who.run = Some(id.into()));
    let agent = made_up(process(&[20], 0..90), "x");
    assert_eq!(runs_of(&[agent, launched(rank(0, "x"), "job7"), launched(rank(1, "y"), "job7")]), [[0, 1, 2]]);
    assert_eq!(runs_of(&[launched(rank(0, "x"), "one"), launched(rank(1, "x"), "other")]), [[0], [1]]);
}

#[test]
fn a_counted_restart_stays_in_its_run() {
    let all = [process(&[10, 1], 0..9).rank(0, 1).restarts(0), process(&[11, 1], 50..90).rank(0, 1).restarts(1)];
    assert_eq!((runs_of(&all), attempts_of(&all).as_str()), (vec![vec![0, 1]], "0 1"));
}

#[test]
fn an_attempt_begins_when_a_rank_is_taken_again() {
    let rank =
        |rank: u64, during_ms: Range<u64>| process(&[1000 * during_ms.start + rank + 2, 1], during_ms).rank(rank, 2);
    assert_eq!(attempts_of(&[rank(0, 0..90), rank(1, 1..90), rank(1, 100..190), rank(0, 101..190)]), "0 0 1 1");
    // Ranks need not overlap, and one can be slow to end.
    assert_eq!(attempts_of(&[rank(0, 0..10), rank(1, 20..30)]), "0 0");
    assert_eq!(attempts_of(&[rank(0, 0..90), rank(1, 1..110), rank(0, 100..190), rank(1, 120..190)]), "0 0 1 1");
    // Survivors.
    assert_eq!(attempts_of(&[rank(0, 0..300), rank(1, 1..90), rank(1, 100..300)]), "01 0 1");
    assert_eq!(attempts_of(&[rank(0, 0..190), rank(1, 1..90), rank(1, 100..300), rank(0, 200..300)]), "01 0 12 2");
    // Each agent has its own count, and a worker can outlive the restart that should have ended it.
    let counted = [
        rank(0, 0..900).restarts(0),
        rank(1, 1..90).restarts(3),
        rank(1, 100..300).restarts(3),
        rank(0, 101..300).restarts(1),
    ];
    assert_eq!(attempts_of(&counted), "0 0 1 1");
    let grown = [rank(0, 0..90), rank(1, 1..90), rank(2, 100..190).rank(2, 3), rank(0, 101..190).rank(0, 3)];
    assert_eq!(attempts_of(&grown), "0 0 1 1");
}

#[test]
fn an_attempt_can_stop_before_its_first_step() {
    let rank = |rank: u64, start_ms: u64| process(&[start_ms + 2, 1], start_ms..start_ms + 50).rank(rank, 2);
    let with = |last: [Made; 2]| attempts_of(&[[rank(0, 0), rank(1, 1)], last].concat());
    assert_eq!(with([rank(0, 100).idle().killed(), rank(1, 101).idle().killed()]), "0 0 1 1");
    assert_eq!(with([rank(0, 100).idle(), rank(1, 101)]), "0 0 1 1");
    // What a wrapper runs after the job is no restart.
    assert_eq!(with([rank(0, 100).idle(), rank(1, 101).idle()]), "0 0 0h 0h");
}

#[test]
fn jobs_that_share_an_id_and_a_time_are_apart() {
    let rank = |id: u64, launcher| process(&[id, launcher], id..90).rank(id % 2, 2);
    assert_eq!(attempts_of(&[rank(10, 5), rank(12, 6), rank(13, 5), rank(15, 6)]), "0 1 0 1");
    let met = [
        rank(10, 1).meets_at("a:1"),
        rank(12, 2).meets_at("a:2"),
        rank(13, 3).meets_at("a:1"),
        rank(15, 4).meets_at("a:2"),
    ];
    assert_eq!(attempts_of(&met), "0 1 0 1");
}

#[test]
fn loaders_and_agents_are_helpers() {
    let (agent, holder) = (process(&[5], 0..400).rank(0, 2).idle(), process(&[10, 5], 1..190).rank(0, 2));
    let loader = |id, during_ms| process(&[id, 10, 5], during_ms).rank(0, 2).killed();
    let restarted = process(&[11, 5], 200..400).rank(0, 2);
    let all = [agent, holder, loader(20, 10..50).idle(), loader(21, 60..90), loader(22, 100..300).fork(), restarted];
    assert_eq!(attempts_of(&all), "01h 0 0h 0h 0h 1");
    // The loader recorded first, and its rank has not come to a step.
    assert_eq!(attempts_of(&[loader(20, 0..50).idle(), process(&[10, 5], 1..90).rank(0, 2).idle()]), "0h 0");
}

#[test]
fn the_recordings_of_one_process_are_one_process() {
    let library = process(&[10, 1], 50..90).with(|who| who.id = 77).idle();
    let all = [process(&[10, 1], 0..9).killed(), library.clone(), Made { took_part: true, ..library }];
    assert_eq!((runs_of(&all).len(), attempts_of(&all).as_str()), (1, "0 0 0"));
}

#[test]
fn the_children_of_a_server_are_one_attempt() {
    const CHILDREN: u64 = 50_000;
    let children = (0..CHILDREN).map(|n| process(&[10 + n, 2, 1], 10 * n + 1..10 * n + 5));
    let server = process(&[2, 1], 0..10 * CHILDREN).idle();
    let spawned: Vec<_> = [server].into_iter().chain(children.clone()).collect();
    let forks_of_a_silent_server: Vec<_> = children.map(Made::fork).collect();
    for all in [spawned, forks_of_a_silent_server] {
        assert_eq!(runs_of(&all).len(), 1);
        assert!(attempts_of(&all).split(' ').skip(1).all(|place| place == "0"));
    }
    assert_eq!(attempts_of(&[process(&[2, 1], 0..9).idle(), process(&[10, 2, 1], 1..5).fork()]), "0 0");
    let restarted =
        [process(&[10, 2], 0..5).fork(), process(&[11, 2], 10..15).fork(), process(&[12, 3], 20..25).fork()];
    assert_eq!(attempts_of(&restarted), "0 0 1");
}

#[test]
fn a_supervisor_that_records_restarts_its_worker_after_a_death() {
    let worker = |id, during_ms| process(&[id, 2, 1], during_ms);
    let all = [process(&[2, 1], 0..99).idle(), worker(10, 1..20), worker(11, 21..40).killed(), worker(12, 50..90)];
    assert_eq!((runs_of(&all).len(), attempts_of(&all).as_str()), (1, "01h 0 0 1"));
}

#[test]
fn the_forks_of_workers_that_record_nothing_are_one_attempt() {
    let fork = |id, worker, during_ms| process(&[id, worker, 2], during_ms).fork().with(|who| who.family = Some(7));
    let all = [fork(20, 10, 0..5), fork(21, 11, 10..15), fork(22, 10, 20..25)];
    assert_eq!((runs_of(&all).len(), attempts_of(&all).as_str()), (1, "0 0 0"));
}

#[test]
fn a_lineage_that_goes_round_does_no_harm() {
    let all = [
        process(&[1, 2, 1], 0..9).with(|who| who.parent = Some(2)),
        process(&[2, 1, 2], 1..9).with(|who| who.parent = Some(2)),
    ];
    assert_eq!((runs_of(&all).len(), attempts_of(&all).as_str()), (1, "0 0"));
}
