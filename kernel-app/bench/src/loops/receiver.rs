//! The receiving half of a test: keeps every receive queue full, and checks what arrives.

use alloc::format;
use alloc::vec::Vec;
use core::ops::Range;

use ibv_hermit::fallible::{filled, reserved};
use ibv_hermit::{Completion, Device, GRH_LEN, Operation, Payload, ReceiveRequest, SendRequest};

use super::patterns::Pattern;
use super::{Purpose, Tag, payload_len};
use crate::endpoint::Endpoint;
use crate::failure::{Failure, Result};
use crate::layout::{Position, Steps};
use crate::options::limits::largest_message;
use crate::options::{Connection, Options};
use crate::program::Verb;

/// One lane's counters, which carry over from one message size to the next.
#[derive(Clone, Copy, Default)]
struct Progress {
    received: u64,
    /// How many messages this side has made room for so far.
    granted: u64,
    /// Receives that were used and are not posted again yet.
    spent: u32,
    position: Position,
    /// The last value of `granted` that went to the sender as a credit.
    announced: u64,
    announcing: bool,
}

pub struct Receiver<'a, D: Device> {
    endpoint: &'a Endpoint<D>,
    options: &'a Options,
    /// The lanes that this thread serves. `lanes` has an element for every lane of the endpoint.
    own: Range<usize>,
    lanes: Vec<Progress>,
    /// Sorted [`qp_key`]s with their lanes. An SRQ's buffers go to any QP, so a completion's lane
    /// is looked up by its QP.
    lane_of_qp: Vec<(u32, usize)>,
    size: u32,
    steps: Steps,
    header_len: u32,
    /// Messages received in this run.
    pub received: u64,
    /// The length of the latest message, in bytes.
    pub last_len: u32,
    pub echoes_in_flight: u32,
}

/// A QP number made unique across devices. `lane` is any lane on the QP's port.
#[inline]
fn qp_key<D: Device>(endpoint: &Endpoint<D>, lane: usize, number: u32) -> u32 {
    number | (endpoint.port_index(lane) as u32) << 24
}

impl<'a, D: Device> Receiver<'a, D> {
    /// Fills the receive queues, which then stay full. `None` if this side awaits no messages.
    pub fn new(
        endpoint: &'a Endpoint<D>,
        options: &'a Options,
        own: Range<usize>,
    ) -> Result<Option<Self>> {
        if !options.is_target() || !(options.uses_receives() || options.credits) {
            return Ok(None);
        }
        let lanes = endpoint.lanes.len();
        let mut lane_of_qp = reserved(endpoint.qps.len())?;
        lane_of_qp.extend(
            endpoint
                .qps
                .iter()
                .enumerate()
                .map(|(index, qp)| (qp_key(endpoint, index % lanes, qp.number()), index % lanes)),
        );
        lane_of_qp.sort_unstable();
        let mut receiver = Self {
            endpoint,
            options,
            own: own.clone(),
            lanes: filled(
                lanes,
                Progress { spent: options.receives_per_qp(), ..Progress::default() },
            )?,
            lane_of_qp,
            size: options.size,
            steps: endpoint.layout.target_steps(options, options.size),
            header_len: if options.connection == Connection::Ud { GRH_LEN as u32 } else { 0 },
            received: 0,
            last_len: 0,
            echoes_in_flight: 0,
        };
        for lane in own {
            receiver.refill(lane)?;
            endpoint.progress();
        }
        Ok(Some(receiver))
    }

    /// Call it after the starting barrier: the first credits need the peer's QPs connected.
    pub fn begin(&mut self, size: u32) -> Result<()> {
        if size != self.size {
            self.size = size;
            self.steps = self.endpoint.layout.target_steps(self.options, size);
            self.lanes.iter_mut().for_each(|lane| lane.position = Position::default());
        }
        self.received = 0;
        self.own.clone().try_for_each(|lane| self.announce(lane))
    }

    /// Reposts the used receives. Each has room for the largest size, so that it can outlast the
    /// run that posted it.
    #[inline]
    fn refill(&mut self, lane: usize) -> Result<()> {
        let endpoint = self.endpoint;
        let options = self.options;
        let steps = self.steps;
        let progress = &mut self.lanes[lane];
        let list = options.receive_post_list;
        while progress.spent >= list {
            progress.spent -= list;
            progress.granted += u64::from(list);
            if options.uses_receives() {
                let offsets = (0..list).map(|_| steps.advance(&mut progress.position));
                Self::post(endpoint, options, self.header_len, lane, offsets)?;
            }
        }
        Ok(())
    }

    /// Posts the buffers at these offsets in a lane's target area.
    #[inline]
    fn post(
        endpoint: &Endpoint<D>,
        options: &Options,
        header_len: u32,
        lane: usize,
        offsets: impl Iterator<Item = usize>,
    ) -> Result<()> {
        let start = endpoint.target_start(lane) + endpoint.layout.header_room - header_len as usize;
        let len = largest_message(options) + header_len;
        let requests = offsets.map(|offset| ReceiveRequest {
            id: Tag::id(Purpose::Receive, lane, offset as u32),
            payload: Payload::Buffer(endpoint.region(lane).sge(start + offset, len)),
        });
        Ok(match options.srq.then(|| endpoint.port(lane).srq.as_ref()).flatten() {
            Some(srq) => srq.post_receive(requests),
            None => endpoint.qps[lane].post_receive(requests),
        }?)
    }

    #[inline]
    fn release(&mut self, lane: usize) -> Result<()> {
        self.lanes[lane].spent += 1;
        self.refill(lane)?;
        self.announce(lane)
    }

    /// Writes the credit count into the word after the peer's target area. Only one such write is
    /// in flight, so the busier the stream, the more each one grants.
    #[inline]
    fn announce(&mut self, lane: usize) -> Result<()> {
        let progress = &mut self.lanes[lane];
        if !self.options.credits || progress.announcing || progress.announced == progress.granted {
            return Ok(());
        }
        progress.announced = progress.granted;
        progress.announcing = true;
        let word = self.endpoint.lanes[lane].remote.offset(self.endpoint.layout.area_len as u64);
        let credit = progress.granted.to_le_bytes();
        let write = SendRequest::new(
            Tag::id(Purpose::Credit, lane, 0),
            Operation::Write(word),
            Payload::Inline(&credit),
        );
        let destination = self.endpoint.lanes[lane].destination;
        Ok(self.endpoint.qps[lane].post_send([write.signalled(true).to(destination)])?)
    }

    /// Handles the completion of a receive, a credit or an echo.
    #[inline]
    pub fn complete(&mut self, tag: Tag, completion: &Completion) -> Result<()> {
        match tag.purpose {
            Purpose::Credit => {
                self.lanes[tag.lane].announcing = false;
                self.announce(tag.lane)
            }
            Purpose::Echo => {
                self.echoes_in_flight -= 1;
                self.release(tag.lane)
            }
            _ => self.take_message(tag, completion),
        }
    }

    #[inline]
    fn take_message(&mut self, tag: Tag, completion: &Completion) -> Result<()> {
        let options = self.options;
        self.last_len = completion.length.saturating_sub(self.header_len);
        if self.last_len != self.size && !options.program.is_raw() {
            let ours = self.size;
            let theirs = self.last_len;
            return Err(Failure::Mismatch(format!("-s is {ours} here and {theirs} at the peer")));
        }
        let by_qp = || {
            let wanted = qp_key(self.endpoint, tag.lane, completion.qp_number);
            self.lane_of_qp.binary_search_by_key(&wanted, |(key, _)| *key).ok()
        };
        let lane =
            options.srq.then(by_qp).flatten().map_or(tag.lane, |found| self.lane_of_qp[found].1);
        if options.validate {
            return self.take_validated(tag, lane);
        }
        self.count(lane);
        if options.echoes() && self.received.is_multiple_of(options.raw.reply_every.into()) {
            self.echo(tag)
        } else {
            self.release(lane)
        }
    }

    /// Validates a message and reposts the same buffer. A send lands in the buffer that its receive
    /// named, which with an SRQ can belong to any lane.
    #[cold]
    fn take_validated(&mut self, tag: Tag, lane: usize) -> Result<()> {
        let endpoint = self.endpoint;
        let options = self.options;
        let offset = tag.detail as usize;
        let (pattern, written_at) = self.next_pattern(lane);
        let sent_to = endpoint.target_start(tag.lane) + endpoint.layout.header_room + offset;
        match options.program.verb {
            Verb::Write => pattern.check(endpoint.region(lane), written_at)?,
            _ if options.validates_datagrams() => {
                pattern.check_labelled(endpoint.region(tag.lane), sent_to)?
            }
            _ => pattern.check(endpoint.region(tag.lane), sent_to)?,
        }
        self.count(lane);
        Self::post(endpoint, options, self.header_len, tag.lane, [offset].into_iter())?;
        self.lanes[lane].granted += 1;
        self.announce(lane)
    }

    #[inline]
    fn count(&mut self, lane: usize) {
        self.lanes[lane].received += 1;
        self.received += 1;
    }

    fn next_pattern(&self, lane: usize) -> (Pattern, usize) {
        let number = self.lanes[lane].received;
        (
            Pattern { lane, number, size: self.size },
            self.endpoint.target_start(lane) + self.steps.offset_of(number),
        )
    }

    /// Finds the plain writes that have arrived, which raise no completion.
    #[inline]
    pub fn scan(&mut self) -> Result<()> {
        if self.options.uses_receives() {
            return Ok(());
        }
        for lane in self.own.clone() {
            while let (pattern, start) = self.next_pattern(lane)
                && self.endpoint.region(lane).byte(start + self.size as usize - 1)
                    == pattern.stamp()
            {
                pattern.check(self.endpoint.region(lane), start)?;
                self.count(lane);
                self.release(lane)?;
            }
        }
        Ok(())
    }

    /// Sends the frame back with its addresses swapped, or answers with this side's own frame. The
    /// receive is reposted only when the send completes, so the send queue cannot overflow.
    fn echo(&mut self, received: Tag) -> Result<()> {
        let endpoint = self.endpoint;
        let lane = received.lane;
        let region = endpoint.region(lane);
        let frame = if self.options.raw.forward {
            let start = endpoint.target_start(lane) + received.detail as usize;
            let mut addresses = [0; 12];
            region.read(start, &mut addresses);
            addresses.rotate_left(6);
            region.write(start, &addresses);
            region.sge(start, self.last_len)
        } else {
            region.sge(endpoint.lanes[lane].start, payload_len(self.options, self.size))
        };
        self.echoes_in_flight += 1;
        let send = SendRequest::new(
            Tag::id(Purpose::Echo, lane, 0),
            Operation::Send,
            Payload::Buffer(frame),
        );
        Ok(endpoint.qps[lane].post_send([send.signalled(true)])?)
    }

    /// Messages received on each lane since the first run.
    pub fn totals(&self) -> impl Iterator<Item = u64> {
        self.lanes.iter().map(|lane| lane.received)
    }
}
