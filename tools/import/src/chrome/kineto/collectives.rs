//! What PyTorch's traces say about collectives.
//!
//! With NCCL, a host span such as `nccl:all_reduce` only launches the kernel that is the collective. Newer traces give that
//! kernel its group, and the newest its number too. With Gloo, a span such as `gloo:all_reduce` is the collective itself.

use rustc_hash::FxHashMap;
use steptrace_format::{Category, EventKind};

use super::super::Header;
use super::super::event::Event;
use super::super::json::{Json, parser};
use crate::timeline::{Call, Item, Launches, OPEN, Role, Target, TextId, Timeline};

/// Libraries whose collectives are kernels, and those whose are spans on the host.
const ON_DEVICE: [&str; 3] = ["nccl", "ncclx", "xccl"];
const ON_HOST: [&str; 2] = ["gloo", "mpi"];

/// The host's span in which a kernel was launched.
struct Enqueue {
    track: u32,
    start_ns: i64,
    end_ns: i64,
    op: TextId,
    is_send: bool,
    bytes: Option<u64>,
}

struct Kernel {
    /// Its place in the timeline's table.
    call: usize,
    correlation: Option<u64>,
    /// Whether the kernel itself says which collective it is.
    is_described: bool,
}

#[derive(Default)]
pub(super) struct Collectives {
    enqueues: Vec<Enqueue>,
    kernels: Vec<Kernel>,
    /// By group, its members' ranks in the job.
    members: FxHashMap<TextId, Vec<i64>>,
}

fn is_send(op: &str) -> bool {
    op.contains("send") || op.contains("recv") || op == "coalesced"
}

/// The size of an element, by PyTorch's name for its type or by C++'s.
fn element_bytes(name: &str) -> Option<u64> {
    let name = name.trim_start_matches("c10::").to_ascii_lowercase();
    match &name[..] {
        "double" | "long" | "long int" | "int64_t" | "complexfloat" => Some(8),
        "float" | "int" => Some(4),
        "half" | "bfloat16" | "short" | "short int" => Some(2),
        "byte" | "char" | "bool" | "signed char" | "unsigned char" => Some(1),
        _ => name.starts_with("float8").then_some(1),
    }
}

/// The size of a span's first input, if the profiler recorded shapes.
fn input_bytes(event: &Event<'_>) -> Option<u64> {
    fn first(list: Json<'_>) -> Option<Json<'_>> {
        let mut parser = parser(list.bare());
        parser.next_array().ok()?.and_then(|_| Json::read(&mut parser).ok())
    }
    let element = element_bytes(&first(event.argument("Input type"))?.text())?;
    first(event.argument("Input Dims"))?
        .ints()?
        .iter()
        .try_fold(element, |bytes, &size| bytes.checked_mul(size.try_into().ok()?))
}

/// The collective that a kernel's name tells. Sends and all-to-alls share one kernel, so that tells none.
fn op_of_kernel(name: &str) -> Option<&'static str> {
    let known = [
        ("AllReduce", "all_reduce"),
        ("AllGather", "all_gather"),
        ("ReduceScatter", "reduce_scatter"),
        ("Broadcast", "broadcast"),
        ("_Reduce_", "reduce"),
    ];
    known.into_iter().find(|(word, _)| name.contains(word)).map(|(_, op)| op)
}

impl Collectives {
    /// Takes any span of the host, and changes `item` if that is a collective's.
    pub(super) fn host_span(&mut self, timeline: &mut Timeline, event: &Event<'_>, name: &str, item: &mut Item) {
        let Some((library, op)) =
            name.split_once(':').filter(|(library, _)| ON_DEVICE.contains(library) || ON_HOST.contains(library))
        else {
            return;
        };
        // A send is named like `nccl:send 0->1`.
        let op = op.trim_start_matches('_').split(' ').next().unwrap_or("");
        let (Item { track, start_ns, end_ns, .. }, is_send, bytes) = (*item, is_send(op), input_bytes(event));
        (item.kind, item.category) = (EventKind::Region, Category::Communication);
        let op = timeline.name(op);
        if ON_DEVICE.contains(&library) {
            self.enqueues.push(Enqueue { track, start_ns, end_ns, op, is_send, bytes });
        } else if end_ns != OPEN {
            (item.kind, item.role) = (EventKind::Collective, Role::Call(timeline.calls.len() as u64));
            let group = if is_send { 0 } else { timeline.name(library) };
            let issued_ns = Some(start_ns);
            timeline.calls.push(Call {
                track,
                start_ns,
                end_ns,
                issued_ns,
                op,
                group,
                is_group_guessed: true,
                bytes,
                ..Call::default()
            });
        }
    }

    /// Takes any kernel, and changes `item` if that is a collective's or a send's.
    pub(super) fn kernel(
        &mut self,
        timeline: &mut Timeline,
        event: &Event<'_>,
        name: &str,
        correlation: Option<u64>,
        target: Target,
        item: &mut Item,
    ) {
        let (described, bare_name) = (event.argument("Collective name"), name.trim_start_matches("void "));
        if described.is_absent() && !["nccl", "rccl", "msccl"].iter().any(|library| bare_name.starts_with(library)) {
            return;
        }
        (item.category, item.role) = (Category::Communication, Role::Call(timeline.calls.len() as u64));
        let described = described.text();
        let op = Some(described.trim_start_matches('_')).filter(|op| !op.is_empty()).or_else(|| op_of_kernel(name));
        let (group, members) = (event.argument("Process Group Name"), event.argument("Process Group Ranks"));
        let group_name = match (group.is_absent(), members.is_absent()) {
            (true, _) => format!("stream {}", target.stream.unwrap_or(0)),
            (false, true) => group.text().into_owned(),
            // Groups that are split off together can share a name.
            (false, false) => format!("{} {}", group.text(), members.text()),
        };
        let (elements, dtype) = (event.argument("In msg nelems").uint(), event.argument("dtype").text());
        let call = Call {
            track: item.track,
            start_ns: item.start_ns,
            end_ns: item.end_ns,
            op: op.map_or(0, |op| timeline.name(op)),
            group: if op.is_some_and(is_send) { 0 } else { timeline.name(&group_name) },
            is_group_guessed: group.is_absent(),
            seq: event.argument("Seq").uint().filter(|_| !group.is_absent()),
            size: event.argument("Group size").uint(),
            bytes: elements.zip(element_bytes(&dtype)).and_then(|(count, each)| count.checked_mul(each)),
            ..Call::default()
        };
        let listed = || Json::read(&mut parser(members.bare())).ok().and_then(Json::ints).unwrap_or_default();
        self.members.entry(call.group).or_insert_with(listed);
        self.kernels.push(Kernel { call: timeline.calls.len(), correlation, is_described: !described.is_empty() });
        timeline.calls.push(call);
    }

    /// Adds to the kernels what their launches tell.
    pub(super) fn finish(mut self, timeline: &mut Timeline, launches: &Launches, header: &Header) {
        self.enqueues.sort_by_key(|enqueue| (enqueue.track, enqueue.start_ns));
        for Kernel { call, correlation, is_described } in self.kernels {
            let (call, launch) = (&mut timeline.calls[call], correlation.and_then(|id| launches.call(id)));
            let enqueue = launch.and_then(|launch| {
                let begun = self
                    .enqueues
                    .partition_point(|found| (found.track, found.start_ns) <= (launch.track, launch.at_ns));
                self.enqueues[..begun]
                    .last()
                    .filter(|found| found.track == launch.track && launch.at_ns <= found.end_ns)
            });
            if let Some(enqueue) = enqueue.filter(|_| !is_described) {
                (call.op, call.bytes) = (enqueue.op, enqueue.bytes);
                call.group = if enqueue.is_send { 0 } else { call.group };
            }
            call.group = if call.op == 0 { 0 } else { call.group };
            call.issued_ns = launch.map(|launch| launch.at_ns);
            let members = self.members.get(&call.group).map_or(&[][..], Vec::as_slice);
            call.rank = members.iter().position(|&rank| Some(rank as u64) == header.rank).map(|place| place as u64);
        }
    }
}
