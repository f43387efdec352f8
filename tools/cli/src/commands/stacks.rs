//! `steptrace stacks`

use std::io::{self, Write};

use serde_json::{Map, Value};
use steptrace_analysis::stacks::{Frame, Length, ProcessStacks, Stream, ThreadStack, stacks};
use steptrace_decode::State;

use crate::Outcome;
use crate::input::{self, Input};
use crate::output::event_text::Title;
use crate::output::table::Table;
use crate::output::{self, plain, units};
use crate::selection::Filters;

/// Show what each thread is in now, or was in when its process ended
#[derive(clap::Args)]
#[command(after_help = "Example:\n  steptrace stacks --process 3 --last 10")]
pub(crate) struct Stacks {
    #[command(flatten)]
    input: Input,
    /// Show this many of each thread's last events
    #[arg(long, value_name = "EVENTS", default_value_t = 5, value_parser = clap::value_parser!(u16).range(..=1000))]
    last: u16,
    #[command(flatten)]
    style: output::Style,
    #[command(flatten)]
    filters: Filters,
}

impl Stacks {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        let run = self.input.load()?;
        let stacks = stacks(&run, &self.filters.resolve(&run)?, &input::context(), self.last.into())?;
        let mut separator = "";
        self.style.print(&stacks, |out| {
            stacks.processes.iter().try_for_each(|process| {
                write!(out, "{}", std::mem::replace(&mut separator, "\n"))?;
                write_process(out, process, stacks.is_filtered)
            })
        })?;
        Ok(input::conclude(&stacks.report))
    }
}

/// A frame on one line.
fn describe(frame: &Frame) -> String {
    fn texts(values: &Map<String, Value>) -> impl Iterator<Item = (&str, String)> {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        values.iter().map(move |(name, value)| (name.as_str(), text(value)))
    }
    let (step, mut line) = (frame.step.map(|id| (frame.session.as_deref(), id)), String::new());
    let title = Title { kind: frame.kind, name: &frame.name, op_type: frame.op_type.as_deref(), step };
    title.describe(texts(&frame.options), texts(&frame.fields), &mut line);
    line + if frame.sampled { "" } else { "  (not sampled: what ran in it is not recorded)" }
}

fn write_process(out: &mut dyn Write, process: &ProcessStacks, is_filtered: bool) -> io::Result<()> {
    let at = units::time(process.last_unix_ns);
    let state = match process.state {
        State::Running if process.stopped => "stopped by a signal or a debugger".to_owned(),
        State::Running => "running".to_owned(),
        State::Exited => format!("exited at {at}"),
        State::Died => format!("died after its last event at {at}"),
        State::Unknown => format!("running or dead, which cannot be told from here; its last event is at {at}"),
        State::Imported => format!("its trace ends at {at}"),
        _ => format!("running when it was copied at {at}"),
    };
    let pid = process.rank.map_or(String::new(), |_| format!(", pid {}", process.pid));
    writeln!(out, "{}: {state}", plain(&format!("{}{pid} on {}", process.label, process.host)))?;
    process.threads.iter().try_for_each(|thread| write_thread(out, thread, process.last_unix_ns))?;
    if !process.pending.is_empty() || process.pending_left_out > 0 {
        writeln!(out, "\n  Pending")?;
        write_open(out, "Oldest first", &process.pending, process.pending_left_out)?;
    }
    process.streams.iter().try_for_each(|stream| write_stream(out, stream, process.last_unix_ns))?;
    let shown = process.threads.iter().filter(|thread| !thread.last_panic.is_empty()).count() as u64;
    if process.panicked_threads > shown {
        let panicked = units::counted(process.panicked_threads, "thread");
        writeln!(out, "\n  {panicked} panicked; {shown} of the latest are shown")?;
    }
    if process.exited_threads > 0 && !is_filtered {
        let exited = units::counted(process.exited_threads, "thread");
        writeln!(out, "\n  {exited} exited; --thread '*' shows their last events")?;
    }
    Ok(())
}

fn write_stream(out: &mut dyn Write, stream: &Stream, now_ns: u64) -> io::Result<()> {
    writeln!(out, "\n  {}", plain(&stream.text))?;
    // Where the work is, the heading has said.
    let describe = |frame: &Frame| {
        let mut frame = frame.clone();
        frame.options.retain(|name, _| !matches!(name.as_str(), "device" | "stream"));
        describe(&frame)
    };
    if let Some(last) = &stream.last_reported {
        let mut table = Table::new(&[">   Ended ago", ">Took", "Last reported"]);
        let took_ns = last.end_unix_ns() - last.start_unix_ns;
        table.row([
            units::duration(now_ns.saturating_sub(last.end_unix_ns())),
            units::duration(took_ns),
            describe(last),
        ]);
        table.write(out)?;
    }
    if !stream.launches.is_empty() {
        let mut table = Table::new(&[">Launched ago", "Not known to have finished, oldest first"]);
        stream.launches.iter().for_each(|launch| table.row([units::duration(launch.age_ns), describe(launch)]));
        table.write(out)?;
    }
    write_left_out(out, stream.outstanding - stream.launches.len() as u64)
}

fn write_open(out: &mut dyn Write, heading: &str, frames: &[Frame], left_out: u64) -> io::Result<()> {
    let mut table = Table::new(&[">    Open for", heading, "Source"]);
    for frame in frames {
        table.row([units::duration(frame.age_ns), describe(frame), frame.location.clone().unwrap_or_default()]);
    }
    table.write(out)?;
    write_left_out(out, left_out)
}

fn write_left_out(out: &mut dyn Write, left_out: u64) -> io::Result<()> {
    if left_out > 0 {
        writeln!(out, "    and {} more that are not listed", units::count(left_out))?;
    }
    Ok(())
}

fn write_thread(out: &mut dyn Write, thread: &ThreadStack, now_ns: u64) -> io::Result<()> {
    let ended_ago = |frame: &Frame| units::duration(now_ns.saturating_sub(frame.end_unix_ns()));
    let name = if thread.name.is_empty() { String::new() } else { format!(" \"{}\"", plain(&thread.name)) };
    writeln!(out, "\n  Thread {}{name}{}", thread.tid, if thread.exited { ", exited" } else { "" })?;
    if thread.open.is_empty() && thread.open_left_out == 0 {
        writeln!(out, "    No open span")?;
    } else {
        write_open(out, "Outermost first", &thread.open, thread.open_left_out)?;
    }
    if !thread.last_panic.is_empty() {
        let mut table = Table::new(&[">   Ended ago", "Last panic, outermost first", "Source"]);
        for frame in &thread.last_panic {
            table.row([ended_ago(frame), describe(frame), frame.location.clone().unwrap_or_default()]);
        }
        table.write(out)?;
    }
    let mut table = Table::new(&[">   Ended ago", ">Took", "Last events"]);
    for frame in &thread.last {
        let took = if let Length::Ended(ns) = frame.length { units::duration(ns) } else { String::new() };
        table.row([ended_ago(frame), took, describe(frame)]);
    }
    if thread.last.is_empty() { Ok(()) } else { table.write(out) }
}
