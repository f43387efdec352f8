//! `steptrace events --follow`: each event once, in the order in which they end.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Result;
use steptrace_decode::{Batch, Context, Event, Flags, GapCause, Report, Run, Selection, Tail};

use super::line::Lines;
use super::sorter::{Key, Sorter};
use super::{SORTED_BYTES, gather};
use crate::Outcome;
use crate::following::{Following, Round};
use crate::output::{note, note_once, units};
use crate::runs::Runs;
use crate::selection::Filters;

const PAUSE: Duration = Duration::from_millis(100);

pub(super) fn follow(runs: &Runs, filters: &Filters, lines: &mut Lines, out: &mut impl Write) -> Result<Outcome> {
    let mut following = Following::start(runs, filters, Tail::default())?;
    let (context, mut sorter, mut outcome) = (Context::default(), Sorter::new(SORTED_BYTES), Outcome::Done);
    let (mut is_first, mut held_until_ns) = (true, 0);
    loop {
        let Round { run, selection, began_ns } = following.read()?;
        let key = |event: &Event<'_>| {
            let may_yet_end = event.flags().contains(Flags::OPEN) && event.process().has_later_rounds();
            (!may_yet_end).then(|| Key::from(event.recorded_ns().1))
        };
        let report = gather(run, selection, &context, key, lines, &mut sorter)?;
        if std::mem::take(&mut is_first) {
            steptrace_analysis::loss::notes(&report).iter().for_each(|line| note(format_args!("{line}")));
        } else {
            mention_missed(&report);
        }
        report.damage.iter().for_each(|damage| note_once(format!("damaged: {damage}")));
        outcome = if report.damaged > 0 { Outcome::Damaged } else { outcome };
        let is_past_the_window = selection.to_ns.is_some_and(|to_ns| to_ns < began_ns) && !has_open(run, selection);
        let has_ended = is_past_the_window || following.has_ended();
        // A ring that was copied early can yet get events that end before those of one that was copied late.
        let (due_ns, mut latest_ns) = (if has_ended { u64::MAX } else { began_ns.max(held_until_ns) }, 0);
        std::mem::replace(&mut sorter, Sorter::new(SORTED_BYTES)).finish(|key, line| {
            latest_ns = key as u64;
            if latest_ns <= due_ns { Ok(out.write_all(line)?) } else { sorter.add(key, |held| held.write_all(line)) }
        })?;
        out.flush()?;
        held_until_ns = latest_ns;
        if has_ended {
            return Ok(outcome);
        }
        pause()?;
    }
}

/// Whether a selected span is still open.
fn has_open(run: &Run, selection: &Selection) -> bool {
    let mut is_found = false;
    run.scan(selection, &mut |batch: &Batch<'_>| {
        is_found |= batch.flags().iter().any(|flags| flags.contains(Flags::OPEN));
    });
    is_found
}

fn mention_missed(report: &Report) {
    let gaps = report.processes.iter().flat_map(|process| &process.gaps);
    let missed: u64 = gaps.filter(|gap| gap.cause == GapCause::Overwritten).map(|gap| gap.events).sum();
    if missed > 0 {
        note(format_args!(
            "missed {}, which a ring overwrote first; print fewer with a filter, or raise STEPTRACE_BUFFER",
            units::counted(missed, "event")
        ));
    }
    if report.events.dropped > 0 {
        note_once("the program has dropped events before they reached a ring; `steptrace info` says why".to_owned());
    }
}

/// Fails as soon as the reader of stdout has left. With nothing to write, no write would say so.
#[cfg(unix)]
fn pause() -> io::Result<()> {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let (stdout, timeout) = (io::stdout(), Timespec { tv_sec: 0, tv_nsec: PAUSE.subsec_nanos().into() });
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    match poll(&mut watched, Some(&timeout)) {
        _ if watched[0].revents().intersects(PollFlags::ERR | PollFlags::HUP) => Err(io::ErrorKind::BrokenPipe.into()),
        Ok(0) => Ok(()),
        // Some systems cannot poll a terminal.
        _ => {
            std::thread::sleep(PAUSE);
            Ok(())
        }
    }
}

#[cfg(not(unix))]
fn pause() -> io::Result<()> {
    std::thread::sleep(PAUSE);
    Ok(())
}
