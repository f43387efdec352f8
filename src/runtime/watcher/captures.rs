//! Saving slow and failed steps before the rings overwrite them.
//!
//! A **capture** is such a copy. A step that the [`policy`] chooses is saved as soon as it is noticed. That copy is replaced by a
//! longer one when the step ends, and again when the next step has, as long as the rings still hold
//! all that it held.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use steptrace_format::control::CAPTURES_FOLDER;
use steptrace_format::key;

use crate::os;
use crate::runtime::process::PROCESS;
use crate::runtime::slow_steps::policy::{self, Caps, Cause, Incident, Outlier, Relation};
use crate::store::family::ledger::{Ledger, MOST_CAPTURES, Ticket, Weight};
use crate::store::names;
use crate::store::recording::Recording;
use crate::store::snapshot::{self, Snapshot, Written};
use crate::store::value::Arg;

/// After a capture could not be written, only a worse step is tried before this has passed.
const RETRY_AFTER_NS: u64 = 1_000_000_000;

/// One of this process's captures.
struct Capture {
    incident: Incident,
    path: PathBuf,
    written: Written,
    ticket: Ticket,
    /// How long its step had taken when it was written.
    written_ns: u64,
    /// It is to be lengthened once the next step has ended.
    awaits_successor: bool,
    is_announced: bool,
}

pub(super) struct Captures {
    recording: &'static Recording,
    folder: PathBuf,
    caps: Caps,
    ledger: &'static Ledger,
    kept: Vec<Capture>,
    last_number: u64,
    last_bytes: u64,
    /// When the last write failed, and how long its step had taken.
    setback: Option<(u64, u64)>,
}

impl Captures {
    pub(super) fn new(recording: &'static Recording) -> Option<Self> {
        let (home, settings) = (recording.home()?, recording.settings());
        let caps = Caps { count: settings.captures.min(MOST_CAPTURES as u64) as usize, bytes: settings.capture_budget };
        let ledger = Ledger::join(PROCESS.kept.ledger.get(), PROCESS.shared_with_forks.get(), home, caps.count);
        let ledger = ledger.inspect_err(|error| os::warn(format_args!("no captures: {error}"))).ok()?;
        PROCESS.kept.ledger.set(Some(ledger));
        let folder = home.join(CAPTURES_FOLDER);
        Some(Self { recording, folder, caps, ledger, kept: Vec::new(), last_number: 0, last_bytes: 0, setback: None })
    }

    pub(super) fn poll(&mut self) {
        let Some(timer) = PROCESS.reset.step_timer.get() else { return };
        timer.then_let_exit(|| {
            timer.outliers().iter().for_each(|step| self.consider(step));
            let is_due = |capture: &Capture| capture.awaits_successor && timer.has_successor(&capture.incident.worst);
            while let Some(index) = self.kept.iter().position(is_due) {
                self.kept[index].awaits_successor = false;
                self.lengthen(index);
            }
        });
    }

    fn consider(&mut self, step: &Outlier) {
        self.kept.retain(|capture| self.ledger.has(capture.ticket));
        match policy::relate(self.kept.iter_mut().map(|capture| &mut capture.incident).enumerate(), step) {
            Relation::Covered => {}
            Relation::New => self.save(step, None),
            Relation::Worse(index) => self.save(step, Some(index)),
            Relation::Captured(index) => {
                let capture = &mut self.kept[index];
                self.ledger.reweigh(capture.ticket, step.weight(capture.written.bytes));
                if step.is_open() {
                    return;
                }
                capture.awaits_successor = true;
                if self.lengthen(index) {
                    let Capture { is_announced, path, .. } = &self.kept[index];
                    // It may have been too short for a line when it was noticed.
                    if !is_announced {
                        self.announce(step, path);
                    }
                } else {
                    // The rings have moved on. What led up to the step stays, for as long as there is room.
                    let start = self.kept.swap_remove(index);
                    let weight =
                        Weight { has_failed: false, duration_ns: start.written_ns, bytes: start.written.bytes };
                    self.ledger.reweigh(start.ticket, weight);
                    self.save(step, None);
                }
            }
        }
    }

    /// How large a capture of `step` may be, in the place of the one at `replaced` if there is one.
    fn room(&self, step: &Outlier, replaced: Option<usize>) -> Option<u64> {
        let replaced = replaced.map(|index| &self.kept[index]);
        let (_, others) = self.ledger.list(replaced.map(|capture| capture.ticket));
        self.caps.room(step, &others, replaced.map_or(0, |capture| capture.written.bytes), self.last_bytes)
    }

    fn write(&self, step: &Outlier, path: &Path, room: u64) -> io::Result<Snapshot> {
        let (which, session) = ([step.id, step.serial], (step.session != 0).then(|| names::text_of(step.session)));
        let cause = match step.cause {
            Cause::StillOpen => "open",
            Cause::Slow => "slow",
            Cause::Failed(_) => "failed",
        };
        let about = [
            Arg::new(key::CAPTURED_STEP, &which[..]),
            Arg::new(key::CAPTURED_AS, cause),
            Arg::uint(key::CAPTURED_NS, step.duration_ns),
            Arg::new(key::SESSION, &session),
        ];
        if !self.folder.is_dir() {
            os::create_private_folder(&self.folder)?;
        }
        Snapshot::write(self.recording, path, step.since_ns, room, &about)
    }

    /// Makes a new capture if it is worth its place. Only then does it remove `replaced`, and any surplus.
    fn save(&mut self, step: &Outlier, replaced: Option<usize>) {
        let is_too_soon = |(at_ns, duration_ns): (u64, u64)| {
            os::monotonic_ns() < at_ns + RETRY_AFTER_NS && !policy::is_worse(step.duration_ns, duration_ns)
        };
        let Some(room) = self.room(step, replaced).filter(|_| !self.setback.is_some_and(is_too_soon)) else { return };
        let path = self.folder.join(format!("{}-step-{}", self.last_number + 1, step.id));
        let saved = self.write(step, &path, room).and_then(Snapshot::finish).and_then(|written| {
            let ticket = self.ledger.add(&path, step.weight(written.bytes));
            Ok((written, ticket.ok_or_else(|| io::Error::other("too many are being saved at once"))?))
        });
        match saved {
            Ok((written, ticket)) => {
                (self.last_number, self.last_bytes) = (self.last_number + 1, written.bytes);
                let is_announced = self.announce(step, &path);
                if let Some(index) = replaced {
                    let earlier = self.kept.swap_remove(index);
                    self.remove(earlier.ticket);
                }
                let (incident, written_ns, awaits_successor) =
                    (Incident::new(*step), step.duration_ns, !step.is_open());
                self.kept.push(Capture { incident, path, written, ticket, written_ns, awaits_successor, is_announced });
                self.remove_surplus();
            }
            Err(error) => {
                discard(&path);
                self.setback = Some((os::monotonic_ns(), step.duration_ns));
                if self.ledger.may_warn() {
                    tell(step, format_args!(", but cannot be saved: {error}"));
                }
            }
        }
    }

    /// Replaces a capture by one that reaches to the present, if that loses nothing.
    fn lengthen(&mut self, index: usize) -> bool {
        let Capture { incident: Incident { worst, .. }, path, written, ticket, .. } = &self.kept[index];
        let room = self.room(worst, Some(index)).filter(|_| self.ledger.has(*ticket));
        let longer = room.and_then(|room| self.write(worst, path, room).ok());
        let Some(Ok(written)) = longer.filter(|longer| longer.covers(written)).map(Snapshot::replace) else {
            return false;
        };
        self.ledger.reweigh(*ticket, worst.weight(written.bytes));
        // A fork may have given it up meanwhile.
        if !self.ledger.has(*ticket) {
            discard(path);
        }
        self.kept[index].written = written;
        self.remove_surplus();
        true
    }

    /// Returns whether the capture got a line on stderr.
    fn announce(&self, step: &Outlier, path: &Path) -> bool {
        let is_due = self.ledger.may_announce(step.duration_ns);
        if is_due {
            tell(step, format_args!("; saved to {}", path.display()));
        }
        is_due
    }

    fn remove(&self, ticket: Ticket) {
        self.ledger.take(ticket).iter().for_each(|path| discard(path));
    }

    fn remove_surplus(&self) {
        while let (tickets, weights) = self.ledger.list(None)
            && let Some(index) = self.caps.surplus(&weights)
        {
            self.remove(tickets[index]);
        }
    }
}

/// Removes a capture, and with the last one their folder, which would keep a fork from being recycled.
fn discard(capture: &Path) {
    snapshot::remove(capture);
    let _ = capture.parent().map(std::fs::remove_dir);
}

fn tell(step: &Outlier, outcome: std::fmt::Arguments<'_>) {
    let what = match step.cause {
        Cause::StillOpen => "is still open after",
        Cause::Slow => "took",
        Cause::Failed(_) => "failed after",
    };
    os::warn(format_args!("step {} {what} {:.1?}{outcome}", step.id, Duration::from_nanos(step.duration_ns)));
}
