//! From bounds between pairs of hosts to a straight line for each host.
//!
//! At one moment the bounds are difference constraints, so longest paths from a reference host give
//! each offset an interval that is sure to hold the truth. The middles of those intervals at two
//! moments give a first line, which the ends of collectives move if there are any. Projecting onto each bound that it
//! breaks then repairs it.

use std::collections::VecDeque;

use super::bounds::{Bound, Evidence};

/// NTP slews a clock by at most 500 ppm, and two clocks can err in opposite directions.
const MOST_DRIFT: f64 = 1e-3;
/// Covers the rounding of corrected times to whole nanoseconds.
const ROUNDING_NS: f64 = 4.0;

pub(super) struct Clock {
    /// The host whose clock this one is put on.
    pub(super) basis: usize,
    /// The middle of the links, on this host's own clock.
    pub(super) at_ns: u64,
    pub(super) offset_ns: i64,
    pub(super) drift: f64,
    /// `None` if the offset is bounded on one side only.
    pub(super) uncertainty_ns: Option<u64>,
}

pub(super) struct Solution {
    /// `None` for a host without links.
    pub(super) clocks: Vec<Option<Clock>>,
    /// By how much the bounds had to be loosened before straight lines fitted them.
    pub(super) slack_ns: u64,
}

/// A bound, once whole rough offsets are taken out so that floats are exact enough for the rest.
#[derive(Clone, Copy)]
struct Point {
    /// From the middle of the links.
    time: f64,
    least: f64,
}

struct Edge {
    from: usize,
    to: usize,
    hull: Vec<Point>,
}

impl Edge {
    /// A straight line that is above two points is above the chord between them.
    fn least_at(&self, time: f64) -> f64 {
        let chords = self.hull.windows(2).filter(|pair| pair[0].time <= time && time < pair[1].time).map(|pair| {
            pair[0].least + (pair[1].least - pair[0].least) * (time - pair[0].time) / (pair[1].time - pair[0].time)
        });
        let reaches = self.hull.iter().map(|point| point.least - MOST_DRIFT * (point.time - time).abs());
        chords.chain(reaches).fold(f64::NEG_INFINITY, f64::max)
    }
}

#[derive(Clone, Copy, Default)]
struct Line {
    offset: f64,
    drift: f64,
}

/// Hosts that are linked, of which the first is the reference.
struct Island {
    hosts: Vec<usize>,
    rough_ns: Vec<i64>,
    middle_ns: u64,
    /// From the middle to the first or last link.
    reach: f64,
    edges: Vec<Edge>,
    /// For each host, the others whose collectives end with its own, and what they would need to end at once.
    hints: Vec<Vec<(usize, Point)>>,
}

impl Island {
    fn around(first: usize, neighbours: &[Vec<(usize, i64)>], evidence: &Evidence) -> Self {
        let (mut hosts, mut rough_ns, mut places) = (vec![first], vec![0i64], vec![None; neighbours.len()]);
        places[first] = Some(0);
        let mut next = 0;
        while let Some(&host) = hosts.get(next) {
            for &(other, difference_ns) in &neighbours[host] {
                if places[other].is_none() {
                    places[other] = Some(hosts.len());
                    hosts.push(other);
                    rough_ns.push(rough_ns[next].wrapping_add(difference_ns));
                }
            }
            next += 1;
        }
        let pairs =
            || evidence.bounds.iter().filter_map(|(&(from, to), hull)| Some((places[from]?, places[to]?, hull)));
        let common_ns = |from: usize, bound: &Bound| bound.at_ns.wrapping_add_signed(rough_ns[from]);
        let times = || pairs().flat_map(|(from, _, hull)| hull.iter().map(move |bound| common_ns(from, bound)));
        let (first_ns, last_ns) = (times().min().unwrap_or(0), times().max().unwrap_or(0));
        let middle_ns = first_ns.midpoint(last_ns);
        let point = |from: usize, to: usize, bound: &Bound| Point {
            time: common_ns(from, bound).wrapping_sub(middle_ns) as i64 as f64,
            least: bound.least_ns.wrapping_sub(rough_ns[to]).wrapping_add(rough_ns[from]) as f64,
        };
        let edge = |(from, to, hull): (_, _, &Vec<Bound>)| Edge {
            from,
            to,
            hull: hull.iter().map(|bound| point(from, to, bound)).collect(),
        };
        let (edges, mut hints) = (pairs().map(edge).collect(), vec![Vec::new(); hosts.len()]);
        for (&(from, to), hint) in &evidence.hints {
            let Some((from, to)) = places[from].zip(places[to]) else { continue };
            let hint = point(from, to, hint);
            hints[from].push((to, hint));
            hints[to].push((from, Point { least: -hint.least, ..hint }));
        }
        Self { edges, hints, hosts, rough_ns, middle_ns, reach: ((last_ns - middle_ns) as f64).max(1.0) }
    }

    /// Moves each line within its interval, so that collectives end at once. A rank that always comes last has a tight
    /// bound on one side only, so the middle of its interval is off by half of its lateness.
    fn follow_hints(&self, lines: &mut [Line], intervals: &[(f64, f64)]) {
        let mut is_placed = vec![false; lines.len()];
        for first in 0..lines.len() {
            let mut next = VecDeque::from_iter((!std::mem::replace(&mut is_placed[first], true)).then_some(first));
            while let Some(from) = next.pop_front() {
                for &(to, Point { time, least }) in &self.hints[from] {
                    if !std::mem::replace(&mut is_placed[to], true) {
                        let offset = lines[from].offset + least + (lines[from].drift - lines[to].drift) * time;
                        lines[to].offset = offset.max(intervals[to].0).min(intervals[to].1);
                        next.push_back(to);
                    }
                }
            }
        }
    }

    /// The least and the most that each offset can be at `time`. `None` if the bounds contradict.
    fn intervals(&self, time: f64, slack: f64) -> Option<Vec<(f64, f64)>> {
        const NEGLIGIBLE: f64 = 0.01;
        let bounds: Vec<_> = self.edges.iter().map(|edge| (edge.from, edge.to, edge.least_at(time) - slack)).collect();
        let mut intervals = vec![(f64::NEG_INFINITY, f64::INFINITY); self.hosts.len()];
        intervals[0] = (0.0, 0.0);
        for _ in 0..=self.hosts.len() {
            let mut has_changed = false;
            for &(from, to, least) in &bounds {
                if intervals[from].0 + least > intervals[to].0 + NEGLIGIBLE {
                    (intervals[to].0, has_changed) = (intervals[from].0 + least, true);
                }
                if intervals[to].1 - least < intervals[from].1 - NEGLIGIBLE {
                    (intervals[from].1, has_changed) = (intervals[to].1 - least, true);
                }
            }
            if !has_changed {
                return Some(intervals);
            }
        }
        None
    }

    /// The lines, and the interval of each offset at the middle.
    fn fit(&self, slack: f64) -> Option<Vec<(Line, (f64, f64))>> {
        let quarter = self.reach / 2.0;
        let (early, middle) = (self.intervals(-quarter, slack)?, self.intervals(0.0, slack)?);
        let late = self.intervals(quarter, slack)?;
        // Clocks that break no bound are likely in step already, and moving them would only add error.
        let own = |host: usize| Line { offset: -self.rough_ns[host] as f64, drift: 0.0 };
        let holds =
            |edge: &Edge| edge.hull.iter().all(|point| point.least <= own(edge.to).offset - own(edge.from).offset);
        if self.edges.iter().all(holds) {
            return Some((0..self.hosts.len()).map(own).zip(middle).collect());
        }
        let is_free: Vec<_> = middle.iter().map(|(least, most)| (most - least).is_infinite()).collect();
        let guess = |host: usize| {
            let ((least, most), centre) = (middle[host], |(least, most): (f64, f64)| least.midpoint(most));
            if is_free[host] {
                // Its own clock stays, as far as the bounds allow.
                return Line { offset: (-self.rough_ns[host] as f64).max(least).min(most), drift: 0.0 };
            }
            // A drift that the bounds do not demand would only be noise, carried far past the links.
            let is_needed = early[host].1 < late[host].0 || late[host].1 < early[host].0;
            let drift = if is_needed { (centre(late[host]) - centre(early[host])) / self.reach } else { 0.0 };
            Line { offset: centre(middle[host]), drift }
        };
        let mut lines: Vec<_> = (0..self.hosts.len()).map(guess).collect();
        self.follow_hints(&mut lines, &middle);
        self.repair(&mut lines, &is_free, slack).then(|| lines.into_iter().zip(middle).collect())
    }

    /// Returns whether all bounds came to hold.
    fn repair(&self, lines: &mut [Line], is_free: &[bool], slack: f64) -> bool {
        const MOST_CHECKS: usize = 50_000_000;
        // Going past a bound ends the search in finitely many moves, and sooner.
        const OVERSHOOT: f64 = 1.5;
        let points: usize = self.edges.iter().map(|edge| edge.hull.len()).sum();
        for sweep in 0..(MOST_CHECKS / points.max(1)).clamp(100, 100_000) {
            let mut all_hold = true;
            for &Edge { from, to, ref hull } in &self.edges {
                let has_free = is_free[from] || is_free[to];
                let moves = |host: usize| f64::from(host != 0 && (is_free[host] || !has_free));
                let keeps_drift = has_free && sweep < self.hosts.len();
                for &Point { time, least } in hull {
                    let at = |line: Line, time: f64| line.offset + line.drift * time;
                    let shortfall = least - slack - (at(lines[to], time - least) - at(lines[from], time));
                    if shortfall <= if slack > 0.0 { 0.0 } else { -ROUNDING_NS } {
                        continue;
                    }
                    all_hold = false;
                    let lever = if keeps_drift { 0.0 } else { (time / self.reach).clamp(-1.0, 1.0) };
                    let push = (shortfall + 2.0 * ROUNDING_NS) * if has_free { 1.0 } else { OVERSHOOT };
                    let share = push / (1.0 + lever * lever) / (moves(from) + moves(to)).max(1.0);
                    for (host, amount) in [(to, share * moves(to)), (from, -share * moves(from))] {
                        lines[host].offset += amount;
                        lines[host].drift =
                            (lines[host].drift + amount * lever / self.reach).clamp(-MOST_DRIFT, MOST_DRIFT);
                    }
                }
            }
            if all_hold {
                return true;
            }
        }
        false
    }
}

pub(super) fn solve(hosts: usize, evidence: &Evidence) -> Solution {
    let mut neighbours = vec![Vec::new(); hosts];
    for (&(from, to), hull) in &evidence.bounds {
        let tightest_ns = hull.iter().map(|bound| bound.least_ns).max().unwrap_or(0);
        neighbours[from].push((to, tightest_ns));
        neighbours[to].push((from, tightest_ns.wrapping_neg()));
    }
    let mut solution = Solution { clocks: (0..hosts).map(|_| None).collect(), slack_ns: 0 };
    for basis in (0..hosts).filter(|&host| !neighbours[host].is_empty()) {
        if solution.clocks[basis].is_some() {
            continue;
        }
        let island = Island::around(basis, &neighbours, evidence);
        let mut slacks = std::iter::once(0).chain((2..31).map(|power| 1u64 << (2 * power)));
        let Some((slack_ns, fitted)) = slacks.find_map(|ns| Some((ns, island.fit(ns as f64)?))) else { continue };
        // A few nanoseconds are rounding, in links that took no time.
        solution.slack_ns = solution.slack_ns.max(if slack_ns > 16 { slack_ns } else { 0 });
        for ((&host, &rough_ns), (line, (least, most))) in island.hosts.iter().zip(&island.rough_ns).zip(fitted) {
            // The bounds are placed in time by the rough offsets, whose errors the drift scales.
            let error = (line.offset - least).max(most - line.offset);
            let error = error + MOST_DRIFT * (error + line.offset.abs()) + ROUNDING_NS;
            let clock = Clock {
                basis,
                at_ns: island.middle_ns.wrapping_add_signed(rough_ns.wrapping_neg()),
                offset_ns: rough_ns.saturating_add(line.offset.round() as i64),
                drift: line.drift,
                uncertainty_ns: error.is_finite().then_some(if host == basis { 0 } else { error.ceil() as u64 }),
            };
            solution.clocks[host] = Some(clock);
        }
    }
    solution
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clocks_that_break_no_bound_are_left_alone() {
        let bound = |least_ns| vec![Bound { at_ns: 1_000_000_000, least_ns }];
        let evidence = [((0, 1), bound(-10_000)), ((1, 2), bound(-10_000)), ((2, 0), bound(-90_000))];
        let clocks: Vec<_> = solve(3, &Evidence { bounds: evidence.into(), ..Evidence::default() })
            .clocks
            .into_iter()
            .flatten()
            .collect();
        assert!(clocks.iter().all(|clock| clock.offset_ns == 0 && clock.drift == 0.0));
        assert!((100_000..110_000).contains(&clocks[1].uncertainty_ns.unwrap()));
    }

    #[test]
    fn bounds_that_no_line_fits_are_loosened_and_widen_the_uncertainty() {
        const SECOND: u64 = 1_000_000_000;
        // The second clock is right at first and at last, and 1 ms behind in between.
        let bounds =
            |all: &[(u64, i64)]| all.iter().map(|&(at, least_ns)| Bound { at_ns: at * SECOND, least_ns }).collect();
        let evidence = [((0, 1), bounds(&[(1, 0), (2, 1_000_000), (3, 0)])), ((1, 0), bounds(&[(1, 0), (3, 0)]))];
        let solution = solve(3, &Evidence { bounds: evidence.into(), ..Evidence::default() });
        assert!((500_000..2_000_000).contains(&solution.slack_ns), "{}", solution.slack_ns);
        let clock = solution.clocks[1].as_ref().unwrap();
        assert!(clock.offset_ns.abs_diff(1_000_000) <= clock.uncertainty_ns.unwrap());
        assert!(solution.clocks[2].is_none());
    }
}
