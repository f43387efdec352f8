//! Joining loose nodes to their steps, and the processes' parts of a step to each other.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use steptrace_format::{EventKind, key};

use super::gather::{Gathered, Home, Launch, Loose};
use super::label;
use super::store::{Fact, Part, Store};
use crate::description::Role;
use crate::run::Run;
use crate::selection::StepChoice;

/// Another thread's clock can be read this much earlier than its cause.
const JITTER_NS: u64 = 100_000;

/// The last launch before the work was reported. `launches` are in order of time.
fn launch_of(launches: &[Launch], reported_ns: u64) -> Option<&Launch> {
    let before = launches.partition_point(|launch| launch.recorded_ns <= reported_ns);
    launches.get(before.saturating_sub(1)).filter(|launch| launch.recorded_ns <= reported_ns.saturating_add(JITTER_NS))
}

/// Moves the loose nodes into parts. A step that is chosen by its serial takes none from before it began.
pub(super) fn settle(gathered: Gathered, choice: Option<&StepChoice>) -> Store {
    let Gathered { mut store, loose, mut facts, mut launches, annotations } = gathered;
    launches.values_mut().for_each(|launches| launches.sort_by_key(|launch| launch.recorded_ns));
    let mut occurrences: FxHashMap<(usize, u64), Vec<(u64, usize)>> = FxHashMap::default();
    for (index, part) in store.parts.iter().enumerate().filter(|_| !loose.is_empty()) {
        if let Some(id) = part.id {
            occurrences.entry((part.process, id)).or_default().push((part.first_recorded_ns, index));
        }
    }
    occurrences.values_mut().for_each(|parts| parts.sort_unstable());
    let takes_early = choice.is_none_or(|choice| choice.serial.is_none());
    for Loose { process, home, recorded_ns, correlation, mut node } in loose {
        let launch = correlation.and_then(|id| launch_of(launches.get(&(process, id))?, recorded_ns));
        let part = match launch.map_or(home, |launch| launch.home) {
            Home::Elsewhere => continue,
            Home::Part(part) => part,
            Home::ById { id, recorded_ns } => {
                let parts = occurrences.entry((process, id)).or_insert_with(|| {
                    store.parts.push(Part::new(process, Some(id), None, None));
                    vec![(0, store.parts.len() - 1)]
                });
                match parts.partition_point(|&(began_ns, _)| began_ns <= recorded_ns) {
                    0 if !takes_early => continue,
                    begun => parts[begun.saturating_sub(1)].1,
                }
            }
        };
        if node.kind == EventKind::DeviceWork {
            let (texts, annotation) = (&mut store.texts, launch.and_then(|launch| launch.annotation));
            let op = annotation.and_then(|(id, _)| annotations.get(&(process, id)));
            let op = op.map(|&(name, op_type)| (&texts[name], &texts[op_type]));
            let (name, label) = label::device_work(&texts[node.name], op, annotation.map(|(_, tag)| &texts[tag]));
            facts.push(Fact { key: key::LABEL, value: texts.intern(&label).0.into() });
            (node.name, node.facts) = (texts.intern(&name), facts.len() - 1..facts.len());
        }
        store.parts[part].cover(recorded_ns, recorded_ns);
        store.parts[part].nodes.push(&node, &facts[node.facts.clone()], &store.sites);
    }
    store
}

/// The parts of each step, with the steps in the order in which they began.
///
/// Parts join on attempt, session and id. Where a process repeats those, nothing says which occurrence
/// goes with another process's, so each stands alone, unless `choice` asks for the latest. The steps that a
/// helper opens itself stand alone too.
pub(super) fn group(run: &Run, store: &mut Store, choice: Option<&StepChoice>) -> Vec<Vec<usize>> {
    let Store { parts, texts, .. } = store;
    let mut by_key: BTreeMap<(_, u64, Option<&str>), Vec<usize>> = BTreeMap::new();
    let mut by_id_alone = Vec::new();
    let is_helpers = |part: &Part| run.processes()[part.process].description().role == Role::Helper;
    for (index, part) in parts.iter().enumerate() {
        let own_step_of_helper = Some(part.process).filter(|_| is_helpers(part) && part.serial.is_some());
        let (Some(id), run) = (part.id, (run.processes()[part.process].execution(), own_step_of_helper)) else {
            continue;
        };
        match part.serial {
            Some(_) => by_key.entry((run, id, part.session.map(|session| &texts[session]))).or_default().push(index),
            None => by_id_alone.push((run, id, index)),
        }
    }
    for (run, id, index) in by_id_alone {
        let same_id = by_key.range((run, id, None)..).take_while(|(key, _)| (key.0, key.1) == (run, id));
        let session = match same_id.take(2).collect::<Vec<_>>()[..] {
            [(only, _)] => only.2,
            _ => None,
        };
        by_key.entry((run, id, session)).or_default().push(index);
    }
    let mut steps = Vec::new();
    for ((.., session), mut members) in by_key {
        if choice.is_some_and(|choice| choice.session.is_some() && choice.session.as_deref() != session) {
            continue;
        }
        members.sort_unstable_by_key(|&index| (parts[index].process, parts[index].serial));
        let in_processes: Vec<_> =
            members.chunk_by(|&one, &other| parts[one].process == parts[other].process).collect();
        let mut joined = Vec::new();
        for occurrences in in_processes {
            occurrences.iter().for_each(|&index| parts[index].is_repeated = occurrences.len() > 1);
            match (choice, occurrences) {
                (Some(choice), _) => joined.extend(
                    occurrences.iter().rfind(|&&index| choice.serial.is_none() || choice.serial == parts[index].serial),
                ),
                (None, [only]) => joined.push(*only),
                (None, _) => steps.extend(occurrences.iter().map(|&index| vec![index])),
            }
        }
        steps.extend(Some(joined).filter(|joined| !joined.is_empty()));
    }
    steps.sort_by_cached_key(|members| members.iter().map(|&index| parts[index].first_recorded_ns).min());
    if choice.is_some() {
        steps.sort_by_key(|members| members.iter().any(|&index| !is_helpers(&parts[index])));
        steps.drain(..steps.len().saturating_sub(1));
    }
    steps
}
