//! TensorFlow's messages, with its names and field numbers. Fields that it has deprecated, and the
//! attributes of graph nodes, are skipped when a message is parsed.

use std::collections::BTreeMap;

use super::reflect::{AsField, Field, Reflect};

macro_rules! messages {
    ($(
        $(#[$doc:meta])*
        $name:ident { $($(#[$field_doc:meta])* $tag:literal $field:ident: $type:ty = ($($wire:tt)*),)* }
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, PartialEq, prost::Message)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$field_doc])* #[prost($($wire)*, tag = $tag)] pub $field: $type,)*
        }

        impl Reflect for $name {
            fn fields(&self) -> Vec<(&'static str, Field<'_>)> {
                let all = [$((stringify!($field), self.$field.as_field())),*];
                all.into_iter().filter(|(_, field)| !field.is_default()).collect()
            }
        }

        impl AsField for $name {
            fn as_field(&self) -> Field<'_> {
                Field::Message(self)
            }
        }
    )*};
}

messages! {
    /// What one run of a graph returns besides its results.
    RunMetadata {
        /// The step's timeline.
        1 step_stats: Option<StepStats> = (message, optional),
        /// What its ops cost.
        2 cost_graph: Option<CostGraphDef> = (message, optional),
        /// The graph of each device.
        3 partition_graphs: Vec<GraphDef> = (message, repeated),
    }

    /// The timeline of a step.
    StepStats {
        /// One entry for each device, by name.
        1 dev_stats: Vec<DeviceStepStats> = (message, repeated),
    }

    /// What ran on one device.
    DeviceStepStats {
        /// The device's name.
        1 device: String = (string),
        /// Its ops and the transfers to it, by start.
        2 node_stats: Vec<NodeExecStats> = (message, repeated),
        /// The name for each `thread_id`.
        3 thread_names: BTreeMap<u32, String> = (btree_map = "uint32, string"),
    }

    /// One execution of an op, one transfer, or one piece of device work.
    NodeExecStats {
        /// The op's name, or the transfer's method.
        1 node_name: String = (string),
        /// The start, in Unix microseconds.
        2 all_start_micros: i64 = (int64),
        /// The kernel's start, less `all_start_micros`.
        3 op_start_rel_micros: i64 = (int64),
        /// The kernel's end, less `all_start_micros`.
        4 op_end_rel_micros: i64 = (int64),
        /// The end, less `all_start_micros`.
        5 all_end_rel_micros: i64 = (int64),
        /// The op's use of each allocator.
        6 memory: Vec<AllocatorMemoryUsed> = (message, repeated),
        /// Its outputs, by slot.
        7 output: Vec<NodeOutput> = (message, repeated),
        /// For an op, `NAME = OP(INPUTS)`.
        8 timeline_label: String = (string),
        /// When it was ready to run, in Unix microseconds, or 0.
        9 scheduled_micros: i64 = (int64),
        /// The operating system's id for its thread.
        10 thread_id: u32 = (uint32),
        /// Buffers that it kept alive. Only TensorFlow writes these.
        11 referenced_tensor: Vec<AllocationDescription> = (message, repeated),
        /// Its scratch memory, and what it keeps between steps.
        12 memory_stats: Option<MemoryStats> = (message, optional),
        /// The start, in Unix nanoseconds.
        13 all_start_nanos: i64 = (int64),
        /// The kernel's start, less `all_start_nanos`.
        14 op_start_rel_nanos: i64 = (int64),
        /// The kernel's end, less `all_start_nanos`.
        15 op_end_rel_nanos: i64 = (int64),
        /// The end, less `all_start_nanos`.
        16 all_end_rel_nanos: i64 = (int64),
        /// When it was ready to run, in Unix nanoseconds, or 0.
        17 scheduled_nanos: i64 = (int64),
    }

    /// One output of an op.
    NodeOutput {
        /// Which output it is.
        1 slot: i32 = (int32),
        /// What it holds.
        3 tensor_description: Option<TensorDescription> = (message, optional),
    }

    /// A tensor, without its values.
    TensorDescription {
        /// Its number in TensorFlow's `DataType`.
        1 dtype: i32 = (int32),
        /// Its dimensions.
        2 shape: Option<TensorShapeProto> = (message, optional),
        /// Its buffer.
        4 allocation_description: Option<AllocationDescription> = (message, optional),
    }

    /// A tensor's dimensions.
    TensorShapeProto {
        /// The dimensions, outermost first.
        2 dim: Vec<Dim> = (message, repeated),
        /// Whether not even their number is known.
        3 unknown_rank: bool = (bool),
    }

    /// TensorFlow's `TensorShapeProto.Dim`.
    Dim {
        /// Its size, or -1 if that is unknown.
        1 size: i64 = (int64),
        /// Its name. Only TensorFlow writes this.
        2 name: String = (string),
    }

    /// A buffer.
    AllocationDescription {
        /// The bytes asked for.
        1 requested_bytes: i64 = (int64),
        /// The bytes that the allocator gave.
        2 allocated_bytes: i64 = (int64),
        /// The allocator.
        3 allocator_name: String = (string),
        /// The allocator's id for it.
        4 allocation_id: i64 = (int64),
        /// Whether only one tensor refers to it. Only TensorFlow writes this.
        5 has_single_reference: bool = (bool),
        /// Its address. Only TensorFlow writes this.
        6 ptr: u64 = (uint64),
    }

    /// An op's use of one allocator.
    AllocatorMemoryUsed {
        /// The allocator.
        1 allocator_name: String = (string),
        /// All bytes that the op allocated.
        2 total_bytes: i64 = (int64),
        /// The most that it held at once.
        3 peak_bytes: i64 = (int64),
        /// What it still held when it ended.
        4 live_bytes: i64 = (int64),
        /// What was in use in the whole allocator then.
        5 allocator_bytes_in_use: i64 = (int64),
        /// Its allocations and their releases, by time.
        6 allocation_records: Vec<AllocationRecord> = (message, repeated),
    }

    /// An allocation or a release.
    AllocationRecord {
        /// When, in Unix microseconds.
        1 alloc_micros: i64 = (int64),
        /// The bytes, which are negative for a release.
        2 alloc_bytes: i64 = (int64),
    }

    /// An op's memory that is not in its outputs.
    MemoryStats {
        /// Scratch bytes.
        1 temp_memory_size: i64 = (int64),
        /// Bytes that are kept between steps.
        3 persistent_memory_size: i64 = (int64),
        /// The ids of those buffers. Only TensorFlow writes these.
        5 persistent_tensor_alloc_ids: Vec<i64> = (int64, repeated),
    }

    /// A graph of ops.
    GraphDef {
        /// Its ops.
        1 node: Vec<NodeDef> = (message, repeated),
    }

    /// An op in a graph.
    NodeDef {
        /// Its name.
        1 name: String = (string),
        /// Its type.
        2 op: String = (string),
        /// Its inputs: `n`, `n:1` or `^n`.
        3 input: Vec<String> = (string, repeated),
        /// Its device.
        4 device: String = (string),
    }

    /// A graph with the cost of each op.
    CostGraphDef {
        /// Its ops.
        1 node: Vec<CostNode> = (message, repeated),
    }

    /// TensorFlow's `CostGraphDef.Node`. Each figure is the maximum over the sampled runs.
    CostNode {
        /// The op's name.
        1 name: String = (string),
        /// Its device.
        2 device: String = (string),
        /// What other nodes call it.
        3 id: i32 = (int32),
        /// Its data inputs, in order.
        4 input_info: Vec<InputInfo> = (message, repeated),
        /// Its outputs, by slot.
        5 output_info: Vec<OutputInfo> = (message, repeated),
        /// Scratch bytes.
        6 temporary_memory_size: i64 = (int64),
        /// Whether its output leaves the graph. Only TensorFlow writes this.
        7 is_final: bool = (bool),
        /// The ids of its control inputs.
        8 control_input: Vec<i32> = (int32, repeated),
        /// Microseconds from its start to its kernel's end.
        9 compute_cost: i64 = (int64),
        /// Bytes that are kept between steps.
        12 persistent_memory_size: i64 = (int64),
    }

    /// TensorFlow's `CostGraphDef.Node.InputInfo`.
    InputInfo {
        /// The id of the node that gives the input.
        1 preceding_node: i32 = (int32),
        /// Which of that node's outputs it is.
        2 preceding_port: i32 = (int32),
    }

    /// TensorFlow's `CostGraphDef.Node.OutputInfo`.
    OutputInfo {
        /// Its bytes, or -1 if it was never seen.
        1 size: i64 = (int64),
        /// The input whose buffer it shares, or -1.
        2 alias_input_port: i64 = (int64),
        /// Its dimensions.
        3 shape: Option<TensorShapeProto> = (message, optional),
        /// Its number in TensorFlow's `DataType`.
        4 dtype: i32 = (int32),
    }
}
