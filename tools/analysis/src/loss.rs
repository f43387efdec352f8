//! What to tell a user about events that were lost: how many, why, and what would have kept them.

use steptrace_decode::{ProcessReport, Report, Shortage};

use crate::units;

/// For a process whose recording does not give a cause, such as one in format 1.0.
const UNKNOWN_OVERWRITING: &str = "the recording does not say why: a ring wraps at STEPTRACE_BUFFER, or earlier if \
    STEPTRACE_BUDGET, the disk or a permission stops it from growing; `steptrace record -o` keeps all";
const UNKNOWN_DROPPING: &str = "the recording does not say why: a thread may have had no ring or a full one in stop \
    mode, or they came from a signal handler or an allocator";

fn advice(shortage: Shortage) -> &'static str {
    match shortage {
        Shortage::Buffer => "a ring was full: raise STEPTRACE_BUFFER, or keep all with `steptrace record -o`",
        Shortage::Budget => "a process had used its budget: raise STEPTRACE_BUDGET",
        Shortage::FileSystem => {
            "the file system was nearly full: free space or inodes, as `steptrace clean` does, or set STEPTRACE_DIR to another"
        }
        Shortage::Permission => {
            "a process had no permission to open its files: let it drop its privileges before its first event, with a \
            STEPTRACE_DIR that its new user can write to"
        }
        Shortage::Descriptors => "a process had too many open files: raise `ulimit -n`",
        Shortage::Reentry => {
            "they came from a signal handler or an allocator while their thread was in the recorder, or as it forked or \
            ended: no setting keeps those"
        }
        Shortage::Files => "a process's files had been moved or removed, or lay outside its chroot",
        Shortage::System => "the system refused more space: see the limits `ulimit -f` and `ulimit -v`",
        Shortage::Names => "the name table was full: make fewer distinct `Name`s and ops",
        Shortage::Severed => "a process's file was truncated, or its disk was full to the last block or failed",
        Shortage::Forks => "a server's ended forks had used the room that they share: raise STEPTRACE_BUDGET",
        _ => "there was a shortage that this version cannot name",
    }
}

/// The advice for each cause that the processes which lost any give, once.
fn explain(report: &Report, loss: impl Fn(&ProcessReport) -> (u64, &[Shortage]), unknown: &'static str) -> String {
    let causes: Vec<_> = report.processes.iter().map(loss).filter(|loss| loss.0 > 0).map(|loss| loss.1).collect();
    let known = Shortage::all_in(causes.iter().copied().flatten().fold(0, |set, cause| set | cause.bit()));
    let unknown = causes.iter().any(|causes| causes.is_empty()).then_some(unknown);
    known.map(advice).chain(unknown).collect::<Vec<_>>().join("; ")
}

/// One line for each kind of loss in the report.
pub fn notes(report: &Report) -> Vec<String> {
    let events = report.events;
    let overwriting = explain(report, |it| (it.events.overwritten, &it.overwritten_for), UNKNOWN_OVERWRITING);
    // What damage destroys counts as overwritten, and has notes of its own.
    let is_only_damage = report.damaged > 0 && overwriting == UNKNOWN_OVERWRITING;
    let overwriting = if is_only_damage { "the count includes any that damage destroyed".into() } else { overwriting };
    let dropping = explain(report, |it| (it.events.dropped, &it.dropped_for), UNKNOWN_DROPPING);
    let kinds = [
        (events.overwritten, "overwritten", overwriting),
        (events.dropped, "dropped before they reached a ring", dropping),
    ];
    let line = |(lost, how, why)| {
        format!("{} of {} events were {how}; {why}", units::count(lost), units::count(events.written))
    };
    let is_severed = report.processes.iter().any(|process| process.dropped_for.contains(&Shortage::Severed));
    let uncounted =
        is_severed.then(|| format!("events are missing that no count includes; {}", advice(Shortage::Severed)));
    kinds.into_iter().filter(|kind| kind.0 > 0).map(line).chain(uncounted).collect()
}
