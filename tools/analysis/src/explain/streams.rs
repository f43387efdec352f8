//! What waited for device work: the host's calls, and work on other streams.
//!
//! A recording links work only to its launch. The other links follow from times, and are added here once, so that the
//! path, the costs and the replay treat them as any other.

use std::sync::Arc;

use steptrace_decode::index::Cause;

use super::graph::{Link, Process, Role, Span};
use super::limits::BLOCKED_CALL_NS;

/// So many pieces of work are searched for the one that held a stream.
const NEARBY: usize = 8;

/// A stream, or a whole device if it names none.
pub(super) struct Stream {
    pub(super) device: Arc<str>,
    pub(super) name: Option<String>,
    /// `None` if it was only waited for.
    pub(super) lane: Option<u32>,
    /// When it was told to wait for another, in order once the process is finished.
    pub(super) waits_ns: Vec<u64>,
}

impl Process {
    pub(super) fn launched_ns(&self, work: &Span) -> Option<u64> {
        self.links(work).iter().find_map(|link| match link {
            Link::Follows(Cause::Launch { at_ns, .. }) => Some(*at_ns),
            _ => None,
        })
    }

    /// Each stream that has work, with its lane and that work in order.
    pub(super) fn used_streams(&self) -> impl Iterator<Item = (&Stream, u32, &[Span])> {
        self.streams.iter().filter_map(|stream| Some((stream, stream.lane?, &*self.lanes[stream.lane? as usize].spans)))
    }

    pub(super) fn link_to_streams(&mut self) {
        self.streams.iter_mut().for_each(|stream| stream.waits_ns.sort_unstable());
        let mut found = self.between_streams();
        for (index, lane) in (0..).zip(&self.lanes).filter(|_| !self.streams.is_empty()) {
            for (at, span) in lane.spans.iter().enumerate() {
                let links = match span.role {
                    Role::Wait => self.awaited_by(span),
                    Role::Launch => Vec::from_iter(self.blocker_of(span)),
                    _ => continue,
                };
                found.extend((!links.is_empty()).then_some((index, at, links)));
            }
        }
        found.into_iter().for_each(|(lane, at, links)| self.add_links(lane, at, links));
    }

    /// The last work of each stream that a wait names.
    fn awaited_by(&self, wait: &Span) -> Vec<Link> {
        let named = self.links(wait).iter().find_map(|link| match *link {
            Link::WaitsFor(stream) => self.streams.get(stream as usize),
            _ => None,
        });
        let Some(named) = named else { return Vec::new() };
        let is_named =
            |other: &Stream| other.device == named.device && (named.name.is_none() || other.name == named.name);
        // A device's clock can be a little ahead of its host's.
        let until_ns = wait.end_ns.saturating_add((wait.end_ns - wait.start_ns) / 10);
        let last = |(_, lane, all): (_, u32, &[Span])| {
            let work =
                all[..all.partition_point(|work| work.end_ns <= until_ns && work.start_ns < wait.end_ns)].last()?;
            Some(Link::After { lane, ns: work.end_ns.min(wait.end_ns), is_inferred: false })
        };
        self.used_streams().filter(|(stream, ..)| is_named(stream)).filter_map(last).collect()
    }

    /// A call into the runtime blocks when a stream's queue is full, or until a copy is done. It is then long, the stream
    /// is busy meanwhile, and it returns as a piece of work ends.
    fn blocker_of(&self, call: &Span) -> Option<Link> {
        let ns = Some(call.end_ns - call.start_ns).filter(|&ns| ns > BLOCKED_CALL_NS)?;
        let (middle_ns, late_ns) = (call.start_ns + ns / 2, call.end_ns - (ns / 10).max(BLOCKED_CALL_NS / 2));
        let last = |(_, lane, all): (_, u32, &[Span])| {
            let ended = &all[..all.partition_point(|work| work.end_ns <= call.end_ns)];
            let next = ended.get(ended.partition_point(|work| work.end_ns <= middle_ns))?;
            let had_work =
                self.launched_ns(next).unwrap_or(next.start_ns) < call.start_ns || next.start_ns <= middle_ns;
            Some((ended.last()?.end_ns, lane)).filter(|&(end_ns, _)| had_work && end_ns >= late_ns)
        };
        let (ns, lane) = self.used_streams().filter_map(last).max()?;
        Some(Link::After { lane, ns, is_inferred: true })
    }

    /// Work that was launched, on a stream that was free, waited for the last earlier launch to end on another stream.
    fn between_streams(&self) -> Vec<(u32, usize, Vec<Link>)> {
        let (mut ends, mut found) = (Vec::new(), Vec::new());
        if self.used_streams().nth(1).is_none() {
            return found;
        }
        for (_, lane, all) in self.used_streams() {
            ends.extend(all.iter().map(|work| (work.end_ns, lane, self.launched_ns(work).unwrap_or(0))));
        }
        ends.sort_unstable();
        for (stream, own, all) in self.used_streams() {
            for (at, work) in all.iter().enumerate() {
                let Some(launched_ns) = self.launched_ns(work) else { continue };
                let before = all[..at].last();
                let free_ns = launched_ns.max(before.map_or(0, |before| before.end_ns));
                let earlier = ends[..ends.partition_point(|end| end.0 <= work.start_ns)].iter().rev().take(NEARBY);
                let mut meanwhile = earlier.take_while(|end| end.0 > free_ns);
                if let Some(&(ns, lane, _)) = meanwhile.find(|end| end.1 != own && end.2 <= launched_ns) {
                    let since_ns = before.and_then(|before| self.launched_ns(before)).unwrap_or(0);
                    let wait = stream.waits_ns.get(stream.waits_ns.partition_point(|&ns| ns < since_ns));
                    let is_inferred = wait.is_none_or(|&ns| ns > work.start_ns);
                    found.push((own, at, vec![Link::After { lane, ns, is_inferred }]));
                }
            }
        }
        found
    }
}
