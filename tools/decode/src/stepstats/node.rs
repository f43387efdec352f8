//! From a step's compact nodes to its `NodeExecStats`.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use steptrace_format::{EventKind, key};

use super::label;
use super::packed::Nodes;
use super::proto::*;
use super::store::{Fact, Node, Store, TextId};
use crate::names::UNKNOWN;

/// What becomes one `NodeExecStats`.
#[derive(Clone, Copy)]
pub(super) struct Execution<'a> {
    store: &'a Store,
    facts: &'a Vec<Fact>,
    pub(super) node: &'a Node,
    /// The same op, recorded the other way inside `node`.
    twin: Option<&'a Node>,
}

/// The nodes by start. An op that is both an activity and an annotation, one inside the other, is one.
pub(super) fn executions<'a>(store: &'a Store, Nodes { nodes, facts }: &'a Nodes) -> Vec<Execution<'a>> {
    let thread =
        |node: &Node| (store.threads[node.thread as usize].process, store.threads[node.thread as usize].serial);
    // Sorting small keys is faster than following a pointer for each comparison.
    let mut nodes: Vec<_> = nodes.iter().map(|node| (node.start_ns, node)).collect();
    nodes.sort_by_key(|&(start_ns, _)| start_ns);
    for tied in nodes.chunk_by_mut(|one, other| one.0 == other.0).filter(|tied| tied.len() > 1) {
        tied.sort_by_key(|(_, node)| (Reverse(node.end_ns), thread(node)));
    }
    let all: Vec<_> = nodes.into_iter().map(|(_, node)| Execution { store, facts, node, twin: None }).collect();
    if !all.iter().any(|execution| execution.node.kind == EventKind::Annotation) {
        return all;
    }
    let (mut kept, mut latest) = (Vec::<Execution<'a>>::with_capacity(all.len()), FxHashMap::default());
    for execution in all {
        let node = execution.node;
        if node.is_op() {
            let outer = latest.entry((thread(node), node.name, node.op_type)).or_insert(usize::MAX);
            match kept.get_mut(*outer) {
                Some(outer)
                    if outer.twin.is_none() && outer.node.kind != node.kind && node.end_ns <= outer.node.end_ns =>
                {
                    outer.twin = Some(node);
                    continue;
                }
                _ => *outer = kept.len(),
            }
        }
        kept.push(execution);
    }
    kept
}

/// An allocation's time and size, or those of its release with the size negated.
struct Change {
    allocator: TextId,
    link: Option<i64>,
    at_ns: i64,
    bytes: i64,
}

/// Which fact opened the group that the next ones belong to.
enum Group {
    None,
    Output(usize),
    Memory(usize),
    Allocation(usize),
}

/// The place of the item for which `is_same` holds, after replacing or adding it.
fn put<T>(items: &mut Vec<T>, item: T, is_same: impl Fn(&T) -> bool) -> usize {
    // Growing by doubling would start with room for four, and most ops have one.
    if items.is_empty() {
        *items = vec![item];
        return 0;
    }
    match items.iter().position(is_same) {
        Some(index) => {
            items[index] = item;
            index
        }
        None => {
            items.push(item);
            items.len() - 1
        }
    }
}

fn slot(value: i64) -> i32 {
    value.try_into().unwrap_or(i32::MAX)
}

impl<'a> Execution<'a> {
    #[inline]
    fn facts(&self) -> impl Iterator<Item = Fact> + Clone + use<'a> {
        let of = |node: &Node| &self.facts[node.facts.clone()];
        self.twin.map_or(&[][..], of).iter().chain(of(self.node)).copied()
    }

    #[inline]
    pub(super) fn device_id(&self) -> TextId {
        self.twin.filter(|twin| twin.has_own_device && !self.node.has_own_device).unwrap_or(self.node).device
    }

    pub(super) fn device(&self) -> &'a str {
        Some(&self.store.texts[self.device_id()]).filter(|device| !device.is_empty()).unwrap_or(UNKNOWN)
    }

    #[inline]
    pub(super) fn name(&self) -> &'a str {
        &self.store.texts[if self.node.name == TextId::default() { self.node.op_type } else { self.node.name }]
    }

    #[inline]
    pub(super) fn inputs(&self) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
        let Self { store, facts, .. } = *self;
        let of = move |node: &'a Node| {
            let added = facts[node.facts.clone()].iter().filter(|fact| fact.key == key::INPUT);
            store.sites[node.site as usize].inputs.iter().copied().chain(added.map(|fact| fact.text()))
        };
        of(self.twin.filter(|_| of(self.node).next().is_none()).unwrap_or(self.node)).map(|input| &store.texts[input])
    }

    pub(super) fn to_node_def(self) -> NodeDef {
        NodeDef {
            name: self.name().to_owned(),
            op: self.store.texts[self.node.op_type].to_owned(),
            input: self.inputs().map(str::to_owned).collect(),
            device: self.device().to_owned(),
        }
    }

    /// The slots whose buffers are those of inputs, with the inputs' ports.
    pub(super) fn aliases(&self) -> Vec<(i32, i64)> {
        let (mut aliases, mut output) = (Vec::new(), 0);
        for fact in self.facts() {
            match fact.key {
                key::OUTPUT => output = slot(fact.value),
                key::ALIAS_INPUT => aliases.push((output, fact.value)),
                _ => {}
            }
        }
        aliases
    }

    /// Whether it is an op that adds nothing but its times and its thread to its names and its site.
    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        let node = self.node;
        node.is_op() && node.facts.is_empty() && self.twin.is_none() && !node.is_invalid && !node.is_unfinished
    }

    #[inline]
    pub(super) fn thread_id(&self) -> u32 {
        self.store.threads[self.node.thread as usize].os_id
    }

    #[inline]
    pub(super) fn to_stats(self) -> NodeExecStats {
        let (node, texts) = (self.node, &self.store.texts);
        let mut stats = NodeExecStats {
            all_start_nanos: node.start_ns,
            all_start_micros: node.start_ns / 1000,
            thread_id: self.thread_id(),
            ..NodeExecStats::default()
        };
        let (mut kernel_start, mut kernel_end, mut given_label) = (node.start_ns, node.end_ns, None);
        let (mut has_groups, mut has_inputs) = (false, self.twin.is_some());
        for fact in self.facts() {
            match fact.key {
                key::SCHEDULED => (stats.scheduled_nanos, stats.scheduled_micros) = (fact.value, fact.value / 1000),
                key::KERNEL_START if node.is_op() => kernel_start = fact.value.clamp(node.start_ns, node.end_ns),
                key::KERNEL_END if node.is_op() => kernel_end = fact.value,
                key::LABEL => given_label = Some(&texts[fact.text()]),
                key::TEMPORARY_BYTES | key::PERSISTENT_BYTES if fact.value == 0 => {}
                key::TEMPORARY_BYTES => stats.memory_stats.get_or_insert_default().temp_memory_size = fact.value,
                key::PERSISTENT_BYTES => stats.memory_stats.get_or_insert_default().persistent_memory_size = fact.value,
                key::OUTPUT | key::MEMORY | key::ALLOCATION => has_groups = true,
                key::INPUT => has_inputs = true,
                _ => {}
            }
        }
        let relative = |ns: i64| (ns - node.start_ns, ns / 1000 - node.start_ns / 1000);
        (stats.op_start_rel_nanos, stats.op_start_rel_micros) = relative(kernel_start);
        (stats.op_end_rel_nanos, stats.op_end_rel_micros) = relative(kernel_end.clamp(kernel_start, node.end_ns));
        (stats.all_end_rel_nanos, stats.all_end_rel_micros) = relative(node.end_ns);
        if node.kind == EventKind::Transfer {
            self.describe_transfer(&mut stats);
        } else {
            if has_groups {
                self.add_groups(&mut stats);
            }
            stats.node_name = self.name().to_owned();
            let site = &self.store.sites[node.site as usize];
            let is_as_site = (site.name, site.op_type) == (node.name, node.op_type) && !has_inputs;
            stats.timeline_label = match given_label {
                Some(label) => label.to_owned(),
                None if is_as_site && !stats.memory.iter().any(label::is_shown) => site.label.clone(),
                None => label::op(self.name(), &texts[node.op_type], self.inputs(), &stats.memory),
            };
        }
        if node.is_invalid {
            stats.timeline_label.push_str(" [invalid]");
        }
        if node.is_unfinished {
            stats.timeline_label.push_str(" [unfinished]");
        }
        stats
    }

    fn describe_transfer(&self, stats: &mut NodeExecStats) {
        let latest = |key| self.facts().filter(|fact| fact.key == key).last();
        let text = |key| latest(key).map_or("", |fact| &self.store.texts[fact.text()]);
        let bytes = latest(key::BYTES).map(|fact| fact.value).filter(|&bytes| bytes >= 0);
        stats.node_name =
            Some(text(key::METHOD)).filter(|method| !method.is_empty()).unwrap_or("RecvTensor").to_owned();
        stats.timeline_label = label::transfer(bytes, self.name(), text(key::FROM), self.device(), text(key::DETAILS));
        let buffer = AllocationDescription { requested_bytes: bytes.unwrap_or(0), ..Default::default() };
        let tensor = TensorDescription { allocation_description: Some(buffer), ..Default::default() };
        stats.output = vec![NodeOutput { slot: 0, tensor_description: Some(tensor) }];
    }

    fn add_groups(&self, stats: &mut NodeExecStats) {
        let (mut group, mut changes) = (Group::None, Vec::new());
        let text = |fact: Fact| self.store.texts[fact.text()].to_owned();
        for fact in self.facts() {
            match (fact.key, &group) {
                (key::OUTPUT, _) => {
                    let tensor = TensorDescription { shape: Some(TensorShapeProto::default()), ..Default::default() };
                    let output = NodeOutput { slot: slot(fact.value), tensor_description: Some(tensor) };
                    group = Group::Output(put(&mut stats.output, output, |other| other.slot == slot(fact.value)));
                }
                (key::MEMORY, _) => {
                    let used = AllocatorMemoryUsed { allocator_name: text(fact), ..Default::default() };
                    let name = &self.store.texts[fact.text()];
                    group = Group::Memory(put(&mut stats.memory, used, |other| other.allocator_name == name));
                }
                (key::ALLOCATION, _) => {
                    group = Group::Allocation(changes.len());
                    changes.push(Change { allocator: fact.text(), link: None, at_ns: self.node.start_ns, bytes: 0 });
                }
                (key, &Group::Output(index)) => {
                    let tensor = stats.output[index].tensor_description.get_or_insert_default();
                    let buffer = &mut tensor.allocation_description;
                    match key {
                        key::DTYPE => tensor.dtype = fact.value.try_into().unwrap_or(0),
                        key::SHAPE => {
                            tensor
                                .shape
                                .get_or_insert_default()
                                .dim
                                .push(Dim { size: fact.value, name: String::new() });
                        }
                        key::REQUESTED_BYTES => buffer.get_or_insert_default().requested_bytes = fact.value,
                        key::ALLOCATED_BYTES => buffer.get_or_insert_default().allocated_bytes = fact.value,
                        key::ALLOCATOR => buffer.get_or_insert_default().allocator_name = text(fact),
                        key::ALLOCATION_ID => buffer.get_or_insert_default().allocation_id = fact.value,
                        _ => {}
                    }
                }
                (key::TOTAL_BYTES, &Group::Memory(index)) => stats.memory[index].total_bytes = fact.value,
                (key::PEAK_BYTES, &Group::Memory(index)) => stats.memory[index].peak_bytes = fact.value,
                (key::LIVE_BYTES, &Group::Memory(index)) => stats.memory[index].live_bytes = fact.value,
                (key::BYTES_IN_USE, &Group::Memory(index)) => stats.memory[index].allocator_bytes_in_use = fact.value,
                (key::ALLOCATION_LINK, &Group::Allocation(index)) => changes[index].link = Some(fact.value),
                (key::REQUESTED_BYTES, &Group::Allocation(index)) => changes[index].bytes = fact.value,
                (key::ALLOCATED_AT, &Group::Allocation(index)) => changes[index].at_ns = fact.value,
                _ => {}
            }
        }
        stats.output.sort_by_key(|output| output.slot);
        if !changes.is_empty() {
            self.add_allocations(&mut stats.memory, changes);
        }
    }

    /// Adds the records. An allocator whose use the op did not give gets its totals from them.
    fn add_allocations(&self, memory: &mut Vec<AllocatorMemoryUsed>, mut changes: Vec<Change>) {
        let process = self.store.threads[self.node.thread as usize].process;
        for index in 0..changes.len() {
            let Change { allocator, link, at_ns, bytes } = changes[index];
            if let Some(released_ns) = link.and_then(|link| self.store.released_ns(process, link)) {
                changes.push(Change { allocator, link, at_ns: released_ns.max(at_ns), bytes: -bytes });
            }
        }
        changes.sort_by_key(|change| change.at_ns);
        let given = memory.len();
        for Change { allocator, at_ns, bytes, .. } in changes {
            let name = &self.store.texts[allocator];
            let index = memory.iter().position(|used| used.allocator_name == name).unwrap_or_else(|| {
                memory.push(AllocatorMemoryUsed { allocator_name: name.to_owned(), ..Default::default() });
                memory.len() - 1
            });
            let used = &mut memory[index];
            used.allocation_records.push(AllocationRecord { alloc_micros: at_ns / 1000, alloc_bytes: bytes });
            if index >= given && (bytes > 0 || at_ns <= self.node.end_ns) {
                used.total_bytes = used.total_bytes.saturating_add(bytes.max(0));
                used.live_bytes = used.live_bytes.saturating_add(bytes).max(0);
                used.peak_bytes = used.peak_bytes.max(used.live_bytes);
            }
        }
    }
}
