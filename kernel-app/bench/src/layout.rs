//! Where in registered memory each QP's messages lie.

use crate::options::limits::{
    FLOWS_AT_ONCE, LONGEST_FRAME, SHORTEST_FRAME, distinct_frames, largest_message,
    validation_slots,
};
use crate::options::{Connection, Options};
use crate::program::Metric;

/// The call stack that the server of each of `--clients` gets.
pub const CLIENT_STACK_LEN: usize = 256 << 10;
pub const HUGE_PAGE: usize = 2 << 20;

/// The two sizes that perftest's ends agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// Small messages step through this many bytes.
    pub cycle_buffer: u32,
    pub cache_line: u32,
}

impl Geometry {
    pub const OURS: Self = Self { cycle_buffer: 4096, cache_line: 64 };
}

/// The offsets that successive messages take in an area.
#[derive(Clone, Copy)]
pub struct Steps {
    pub stride: usize,
    pub count: usize,
    /// How many consecutive messages use the same offset.
    repeat: u32,
}

/// A QP's current position in the sequence of offsets.
#[derive(Clone, Copy, Default)]
pub struct Position {
    slot: usize,
    repeats: u32,
}

impl Steps {
    /// Returns the offset of the next message.
    #[inline]
    pub fn advance(&self, position: &mut Position) -> usize {
        self.next_slot(position) * self.stride
    }

    /// The same as an index.
    #[inline]
    pub fn next_slot(&self, position: &mut Position) -> usize {
        let slot = position.slot;
        position.repeats += 1;
        if position.repeats >= self.repeat {
            let next = position.slot + 1;
            *position = Position { slot: if next >= self.count { 0 } else { next }, repeats: 0 };
        }
        slot
    }

    /// The offset of message `number`, assuming that `repeat` is 1.
    pub fn offset_of(&self, number: u64) -> usize {
        (number % self.count as u64) as usize * self.stride
    }
}

/// A QP's block is its source area, its target area and a credit word. In a one-way test a side
/// needs only one area, so the two are the same.
#[derive(Clone, Copy)]
pub struct Layout {
    pub geometry: Geometry,
    pub area_len: usize,
    pub target_offset: usize,
    /// A UD receive starts this far before its payload.
    pub header_room: usize,
    pub block_len: usize,
}

impl Layout {
    pub fn new(options: &Options, geometry: Geometry) -> Self {
        let line = geometry.cache_line as usize;
        let header_room = if options.connection == Connection::Ud { line } else { 0 };
        let mut layout =
            Self { geometry, area_len: 0, target_offset: 0, header_room, block_len: 0 };

        let size = largest_message(options);
        let span = |steps: Steps| steps.stride * steps.count;
        let source = layout.source_steps(options, size.min(options.size.max(SHORTEST_FRAME)));
        let spans = span(source).max(span(layout.target_steps(options, size)));
        // With -a a receive for the largest size may start at any step of a smaller one.
        let cycle_buffer = geometry.cycle_buffer as usize;
        let area_len =
            if options.all_sizes { spans + cycle_buffer } else { spans.max(cycle_buffer) };
        layout.area_len = area_len.next_multiple_of(line);
        layout.target_offset = if options.is_two_way() { layout.area_len } else { 0 };
        layout.block_len = layout.credit_offset() + line;
        layout
    }

    pub fn credit_offset(&self) -> usize {
        self.target_offset + self.area_len
    }

    pub fn source_steps(&self, options: &Options, size: u32) -> Steps {
        let mut steps = self.steps(options, size as usize);
        if options.program.is_raw() {
            // Each flow, and each priority, has a frame of its own.
            steps.count = distinct_frames(options);
            steps.repeat = options.raw.flow_burst;
        }
        steps
    }

    pub fn target_steps(&self, options: &Options, size: u32) -> Steps {
        let size = if options.program.is_raw() { LONGEST_FRAME } else { size };
        let mut steps = self.steps(options, size as usize + self.header_room);
        if options.raw.forward {
            // A frame stays in its buffer until it has gone back out.
            steps.count = options.rx_depth as usize;
        } else if options.validates_datagrams() {
            steps.count = options.receives_per_qp() as usize;
        }
        steps
    }

    fn steps(&self, options: &Options, len: usize) -> Steps {
        let stride = len.next_multiple_of(self.geometry.cache_line as usize);
        let count = if options.validates_datagrams() {
            options.tx_depth as usize
        } else if options.validate {
            validation_slots(options.size) as usize
        } else if options.program.metric == Metric::Bandwidth {
            (self.geometry.cycle_buffer as usize / stride).max(1)
        } else {
            1
        };
        Steps { stride, count, repeat: 1 }
    }

    /// The number of regions, and the length of each.
    pub fn regions(&self, options: &Options) -> (usize, usize) {
        let (count, blocks) = if options.region_per_qp {
            (options.qps, 1)
        } else {
            (options.qps / options.lanes_per_cq(), options.lanes_per_cq())
        };
        let len = self.block_len * blocks as usize;
        (count as usize, if options.huge_pages { len.next_multiple_of(HUGE_PAGE) } else { len })
    }
}

/// An upper estimate of the heap that a test takes, on either side.
pub fn memory_needed(options: &Options) -> u64 {
    let (regions, region_len) = Layout::new(options, Geometry::OURS).regions(options);
    let alignment = if options.huge_pages { HUGE_PAGE } else { 4096 };
    let buffers = regions as u64 * (region_len + alignment) as u64;

    let send_slot = 224 + u64::from(options.inline.unwrap_or(0));
    let receives = if options.uses_receives() { options.receives_per_qp() } else { 0 };
    let read_state = if options.program.fetches() { 20_000 } else { 0 };
    let qp = 4096
        + read_state
        + u64::from(options.send_queue_depth()) * send_slot
        + u64::from(receives) * 96;
    let queues = qp * u64::from(options.qps * options.qps_per_lane());

    let messages = options.iterations * u64::from(options.qps);
    let samples = match options.program.metric {
        Metric::Bandwidth => 24 * messages.min(1 << 21),
        Metric::FlowRate => 512 * options.duration.map_or(messages, |_| FLOWS_AT_ONCE),
        _ => 16 * messages,
    };
    let of_one = buffers + queues + samples + 1024 * u64::from(options.raw.flows);
    if options.clients == 1 {
        of_one
    } else {
        (of_one + CLIENT_STACK_LEN as u64) * u64::from(options.clients)
    }
}
