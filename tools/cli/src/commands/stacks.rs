//! `steptrace stacks`

use std::io::{self, Write};

use serde_json::{Value, json};
use steptrace_decode::{EventKind, Process, ProcessReport, State, ThreadReport};

use crate::Outcome;
use crate::input::{self, Input};
use crate::output::table::Table;
use crate::output::{self, plain, units};
use crate::selection::Filters;
use steptrace_analysis::stacks::{self, Frame, ProcessStacks, ThreadStack};

/// Show what each thread is in now, or was in when its process ended
#[derive(clap::Args)]
#[command(after_help = "Example:\n  steptrace stacks --process 3 --last 10")]
pub(crate) struct Stacks {
    #[command(flatten)]
    input: Input,
    /// Show this many of each thread's last events
    #[arg(long, value_name = "EVENTS", default_value_t = 5, value_parser = clap::value_parser!(u16).range(..=1000))]
    last: u16,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filters: Filters,
}

/// One process, with all that is known of it.
struct Listed<'a> {
    process: &'a Process,
    report: &'a ProcessReport,
    stacks: &'a ProcessStacks,
    is_filtered: bool,
}

impl Stacks {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        let run = self.input.load()?;
        let mut selection = self.filters.resolve(&run)?;
        let stacks = stacks::Stacks::of(&run, &selection, self.last.into());
        selection.processes.clear();
        let mut listed = stacks.report.processes.iter().map(|report| Listed {
            process: &run.processes()[report.index],
            report,
            stacks: &stacks.processes[report.index],
            is_filtered: selection != Default::default(),
        });
        if self.json {
            let head = json!({"events": output::events_json(stacks.report.events), "sampling": output::sampling::json(&stacks.report), "damaged": stacks.report.damaged});
            output::print_json_with_list(&head, "processes", listed.map(|listed| listed.to_json()))?;
        } else {
            let mut separator = "";
            output::print(|out| {
                listed.try_for_each(|listed| {
                    write!(out, "{}", std::mem::replace(&mut separator, "\n"))?;
                    listed.write_text(out)
                })
            })?;
        }
        Ok(input::conclude(&stacks.report))
    }
}

/// A frame on one line.
fn describe(frame: &Frame) -> String {
    let step = frame.step.as_ref().map(|(session, id)| match session {
        Some(session) => format!("{session}:{id}"),
        None => id.to_string(),
    });
    let mut words = vec![match (frame.kind, &frame.op_type) {
        (EventKind::Step, _) => format!("step {}", step.as_deref().unwrap_or("")),
        (_, Some(op_type)) => format!("{} ({op_type})", frame.name),
        (EventKind::Region | EventKind::Instant, _) => frame.name.clone(),
        (kind, _) => format!("{kind} {}", frame.name),
    }];
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let option = |(name, value): (&String, &Value)| match value {
        Value::Bool(true) => name.clone(),
        _ => format!("{name}: {}", text(value)),
    };
    words.extend(frame.options.iter().map(option));
    words.extend(frame.fields.iter().map(|(name, value)| format!("{name}={}", text(value))));
    words.extend(step.filter(|_| frame.kind != EventKind::Step).map(|step| format!("[step {step}]")));
    words.extend(frame.is_left_out.then(|| "(not sampled: what ran in it is not recorded)".to_owned()));
    words.join("  ")
}

impl Listed<'_> {
    /// The threads to show. Without filters, that includes those which are alive and have no event.
    fn threads(&self) -> impl Iterator<Item = (&ThreadReport, Option<&ThreadStack>)> {
        let threads = self.report.threads.iter().map(|thread| (thread, self.stacks.threads.get(&thread.serial)));
        threads.filter(|(thread, stack)| stack.is_some() || !(thread.exited || self.is_filtered))
    }

    fn exited_threads(&self) -> u64 {
        self.report.threads.iter().filter(|thread| thread.exited).count() as u64
    }

    fn since(&self, ns: u64) -> u64 {
        self.report.last_ns.saturating_sub(ns)
    }

    fn frame_json(&self, frame: &Frame, is_open: bool) -> Value {
        let mut value = json!({
            "name": frame.name,
            "op_type": frame.op_type,
            "kind": frame.kind.as_str(),
            "category": frame.category.as_str(),
            "step": frame.step.as_ref().map(|(_, id)| id.to_string()),
            "session": frame.step.as_ref().and_then(|(session, _)| session.as_ref()),
            "sampled": !frame.is_left_out,
            "thread": frame.thread,
            "location": frame.location,
            "options": frame.options,
            "fields": frame.fields,
            "start_unix_ns": frame.start_ns.to_string(),
            "age_ns": self.since(frame.start_ns),
        });
        if !is_open {
            value["duration_ns"] = (!frame.is_point).then(|| frame.end_ns - frame.start_ns).into();
        }
        value
    }

    fn to_json(&self) -> Value {
        let (description, idle) = (self.process.description(), ThreadStack::default());
        let threads = self.threads().map(|(thread, stack)| {
            let stack = stack.unwrap_or(&idle);
            let mut value =
                json!({"serial": thread.serial, "tid": thread.os_id, "name": thread.name, "exited": thread.exited});
            value["open"] = stack.open_frames().map(|frame| self.frame_json(frame, true)).collect();
            value["open_left_out"] = stack.left_out.into();
            value["last_panic"] = stack.panic_frames().map(|frame| self.frame_json(frame, false)).collect();
            value["last"] = stack.last.iter().map(|frame| self.frame_json(frame, false)).collect();
            value
        });
        let mut value = json!({
            "id": format!("{:016x}", description.id),
            "program": description.program,
            "pid": description.pid,
            "rank": description.rank,
            "role": description.role.as_str(),
            "helps": description.helps,
            "attempt": self.process.attempt(),
            "host": description.host,
            "state": description.state.as_str(),
            "last_unix_ns": self.report.last_ns.to_string(),
            "exited_threads": self.exited_threads(),
            "panicked_threads": self.stacks.panicked_threads.len(),
        });
        value["threads"] = threads.collect();
        value["pending"] = self.stacks.pending.iter().map(|frame| self.frame_json(frame, true)).collect();
        value["pending_left_out"] = self.stacks.left_out.into();
        value
    }

    fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let (description, at) = (self.process.description(), units::time(self.report.last_ns));
        let state = match description.state {
            State::Running => "running".to_owned(),
            State::Exited => format!("exited at {at}"),
            State::Died => format!("died after its last event at {at}"),
            State::Unknown => format!("running or dead, which cannot be told from here; its last event is at {at}"),
            _ => format!("running when it was copied at {at}"),
        };
        let pid = description.rank.map_or(String::new(), |_| format!(", pid {}", description.pid));
        writeln!(out, "{}: {state}", plain(&format!("{}{pid} on {}", description.label(), description.host)))?;
        for (thread, stack) in self.threads() {
            let name = if thread.name.is_empty() { String::new() } else { format!(" \"{}\"", plain(&thread.name)) };
            writeln!(out, "\n  Thread {}{name}{}", thread.os_id, if thread.exited { ", exited" } else { "" })?;
            self.write_thread(out, stack.unwrap_or(&ThreadStack::default()))?;
        }
        if !self.stacks.pending.is_empty() || self.stacks.left_out > 0 {
            writeln!(out, "\n  Pending")?;
            self.write_open(out, "Oldest first", self.stacks.pending.iter(), self.stacks.left_out)?;
        }
        let panicked = self.stacks.panicked_threads.len() as u64;
        let shown = self.stacks.threads.values().filter(|stack| stack.panic_frames().next().is_some()).count() as u64;
        if panicked > shown {
            writeln!(out, "\n  {} panicked; {shown} of the latest are shown", units::counted(panicked, "thread"))?;
        }
        if self.exited_threads() > 0 && !self.is_filtered {
            let exited = units::counted(self.exited_threads(), "thread");
            writeln!(out, "\n  {exited} exited; --thread '*' shows their last events")?;
        }
        Ok(())
    }

    fn write_open<'f>(
        &self,
        out: &mut dyn Write,
        heading: &str,
        frames: impl Iterator<Item = &'f Frame>,
        left_out: u64,
    ) -> io::Result<()> {
        let mut table = Table::new(&[">    Open for", heading, "Source"]);
        for frame in frames {
            let location = frame.location.clone().unwrap_or_default();
            table.row([units::duration(self.since(frame.start_ns)), describe(frame), location]);
        }
        table.write(out)?;
        if left_out > 0 {
            writeln!(out, "    and {} more that are not listed", units::count(left_out))?;
        }
        Ok(())
    }

    fn write_thread(&self, out: &mut dyn Write, stack: &ThreadStack) -> io::Result<()> {
        if stack.open_frames().next().is_none() && stack.left_out == 0 {
            writeln!(out, "    No open span")?;
        } else {
            self.write_open(out, "Outermost first", stack.open_frames(), stack.left_out)?;
        }
        if stack.panic_frames().next().is_some() {
            let mut table = Table::new(&[">   Ended ago", "Last panic, outermost first", "Source"]);
            for frame in stack.panic_frames() {
                let location = frame.location.clone().unwrap_or_default();
                table.row([units::duration(self.since(frame.end_ns)), describe(frame), location]);
            }
            table.write(out)?;
        }
        let mut table = Table::new(&[">   Ended ago", ">Took", "Last events"]);
        for frame in &stack.last {
            let took = if frame.is_point { String::new() } else { units::duration(frame.end_ns - frame.start_ns) };
            table.row([units::duration(self.since(frame.end_ns)), took, describe(frame)]);
        }
        if stack.last.is_empty() { Ok(()) } else { table.write(out) }
    }
}
