//! An explanation as JSON. These keys are the stable form.

use serde_json::{Map, Value, json};
use steptrace_decode::Run;

use super::model::*;
use super::wording;

fn merged(objects: impl IntoIterator<Item = Value>) -> Value {
    let entries =
        objects.into_iter().flat_map(|object| if let Value::Object(entries) = object { entries } else { Map::new() });
    Value::Object(entries.collect())
}

fn process(run: &Run, index: usize) -> Value {
    let description = run.processes()[index].description();
    let mut value = json!({"rank": description.rank, "process": format!("{:016x}", description.id)});
    if let Some(rank) = description.helps {
        value["helps"] = rank.into();
    }
    value
}

fn id(id: Option<u64>) -> Value {
    id.map(|id| id.to_string()).into()
}

fn place(run: &Run, place: &Place) -> Value {
    let from = place.from.map(|from| process(run, from));
    merged([
        json!({"kind": place.kind.as_str(), "name": place.name}),
        process(run, place.process),
        json!({"from": from}),
    ])
}

fn difference(run: &Run, difference: &Difference) -> Value {
    let (count, typical_count) = difference.counts.unzip();
    let facts = json!({
        "added_ns": difference.added_ns,
        "duration_ns": difference.duration_ns,
        "typical_ns": difference.typical_ns,
        "count": count,
        "typical_count": typical_count,
        "meanwhile": difference.meanwhile,
        "ended_with": difference.ended_with,
    });
    merged([place(run, &difference.place), facts])
}

/// The cause, who is to blame, and the op, tensor or collective. A slow link is blamed on its sender.
fn slowness(run: &Run, Difference { place, added_ns, .. }: &Difference) -> Value {
    let cause = match place.kind {
        PartKind::Op => "slow_op",
        PartKind::Queue => "queue_wait",
        PartKind::Transfer => "slow_transfer",
        PartKind::Collective => "slow_collective",
        PartKind::Input => "input_wait",
        PartKind::Wait | PartKind::Wake => "wait",
        PartKind::LateStart => "late_start",
        PartKind::Uncovered => "uncovered",
    };
    let to = place.from.map(|_| process(run, place.process));
    let blamed = process(run, place.from.unwrap_or(place.process));
    merged([json!({"cause": cause}), blamed, json!({"name": place.name, "to": to, "added_ns": added_ns})])
}

pub(super) fn stall(run: &Run, stall: &Stall) -> Value {
    let cause = match stall.cause {
        StallCause::Died => "died",
        StallCause::Panicked => "panicked",
        StallCause::Hung => "hung",
        StallCause::LastSeen => "last_seen",
        StallCause::Exited => "exited",
        StallCause::NoRecording => "no_recording",
        StallCause::Undelivered => "undelivered",
        StallCause::Deadlock => "deadlock",
    };
    let awaited = stall.awaited.as_ref().map(|awaited| match awaited {
        Awaited::Collective { name, group, seq } => {
            json!({"kind": "collective", "name": name, "group": group, "seq": seq.to_string()})
        }
        Awaited::Transfer { tensor, from } => json!({"kind": "transfer", "name": tensor, "device": from}),
    });
    let stack = stall.doing.as_ref().map_or(&[][..], |doing| &doing.stack);
    merged([
        json!({"cause": cause}),
        match stall.process {
            Some(index) if stall.alike.is_empty() => process(run, index),
            Some(_) => json!({"rank": null, "process": null}),
            None => json!({"rank": stall.rank, "process": null}),
        },
        json!({
            "name": stack.last(),
            "step": id(stall.doing.as_ref().and_then(|doing| doing.step)),
            "stack": stack,
            "sampled": !stall.is_unseen && !stall.doing.as_ref().is_some_and(|doing| doing.is_left_out),
            "candidates": stall.process.iter().chain(&stall.alike).map(|&index| process(run, index)).collect::<Value>(),
            "awaited": awaited,
            "waiting": stall.waiting.iter().map(|&index| process(run, index)).collect::<Value>(),
            "waited_ns": stall.waited_ns,
        }),
    ])
}

fn mismatch(run: &Run, mismatch: &Mismatch) -> Value {
    let call = |form: &CallForm| {
        let facts = json!({"name": form.name, "bytes": form.bytes, "size": form.size, "processes": form.processes});
        merged([facts, process(run, form.process)])
    };
    let (rarest, is_tie) = (&mismatch.forms[0], mismatch.forms[0].processes == mismatch.forms[1].processes);
    merged([
        json!({"cause": "mismatch"}),
        if is_tie { json!({"rank": null, "process": null}) } else { process(run, rarest.process) },
        json!({
            "name": rarest.name,
            "step": id(mismatch.step),
            "group": mismatch.group,
            "seq": mismatch.seq.to_string(),
            "calls": mismatch.forms.iter().map(call).collect::<Value>(),
            "later": mismatch.later,
        }),
    ])
}

fn finding(run: &Run, finding: Finding<'_>) -> Value {
    let facts = match finding {
        Finding::Mismatch(found) => mismatch(run, found),
        Finding::Stall(found) => stall(run, found),
        Finding::SlowStep(step, largest) => merged([slowness(run, largest), json!({"step": id(Some(step.name.id))})]),
        Finding::Laggard(Laggard { steps_last, steps, late_ns, difference }) => merged([
            slowness(run, difference),
            json!({"step": null, "steps_last": steps_last, "steps": steps, "late_ns": late_ns}),
        ]),
    };
    merged([facts, json!({"text": wording::finding(run, finding)})])
}

pub fn step(run: &Run, step: &StepExplanation) -> Value {
    let part = |part: &Part| {
        let times = json!({
            "thread": part.thread,
            "thread_name": part.thread_name.as_deref(),
            "start_unix_ns": part.during_ns.start.to_string(),
            "duration_ns": part.duration_ns(),
            "inferred": part.is_inferred,
        });
        merged([place(run, &part.place), times])
    };
    let rank = |rank: &RankTime| {
        let times = json!({
            "duration_ns": rank.duration_ns,
            "compute_ns": rank.compute_ns,
            "communication_ns": rank.communication_ns,
            "overlap_ns": rank.overlap_ns,
            "input_ns": rank.input_ns,
            "idle_ns": rank.idle_ns,
        });
        merged([process(run, rank.process), times])
    };
    let straggler = step.straggler.map(|Straggler { process: index, times_last, collectives, late_ns }| {
        merged([process(run, index), json!({"times_last": times_last, "collectives": collectives, "late_ns": late_ns})])
    });
    let verdict = match step.verdict {
        Verdict::Slow => "slow",
        Verdict::Unclear => "unclear",
        Verdict::Normal => "normal",
        Verdict::Alone => "alone",
        Verdict::Unfinished => "unfinished",
    };
    json!({
        "id": step.name.id.to_string(),
        "session": step.name.session,
        "longest_in": process(run, step.process),
        "start_unix_ns": step.during_ns.start.to_string(),
        "duration_ns": step.duration_ns(),
        "typical_ns": step.typical_ns,
        "noise_ns": step.noise_ns,
        "uncovered_ns": step.path_ns(PartKind::Uncovered),
        "verdict": verdict,
        "failure": step.failure,
        "incomplete": !step.is_complete(),
        "notes": wording::caveats(run, step),
        "straggler": straggler,
        "differences": step.differences.iter().map(|found| difference(run, found)).collect::<Value>(),
        "ranks": step.ranks.iter().map(rank).collect::<Value>(),
        "critical_path": step.path.iter().map(part).collect::<Value>(),
    })
}

pub fn explanation(run: &Run, explanation: &Explanation) -> Value {
    json!({
        "text": wording::headline(run, explanation),
        "findings": explanation.findings().into_iter().map(|found| finding(run, found)).collect::<Value>(),
        "missing_ranks": explanation.missing_ranks,
        "failed_steps": explanation.failed_steps.as_ref().map_or(0, |(count, _)| *count),
        "step": explanation.steps.first().map(|first| step(run, first)),
    })
}
