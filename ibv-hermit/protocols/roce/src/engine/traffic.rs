//! The data path: work requests in, frames in, frames out, timers.

use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit::{PostError, ReceiveRequest, SendRequest};
use ibv_hermit_hal::ethernet::FrameSink;

use super::{Engine, MANAGEMENT_QP_NUMBER, qp_index};
use crate::qp::Step;
use crate::wire::{Kind, Opcode, Packet, Rejection, Service, Station, ipv4_opcode};

/// Frames that one queue pair sends before the next has its turn.
const TURN: u32 = 32;

const WRITE_MIDDLE: Opcode = Opcode::part(Service::Rc, Kind::Write, false, false, false);
const WRITE_ONLY: Opcode = Opcode::part(Service::Rc, Kind::Write, true, true, false);
const SEND_MIDDLE: Opcode = Opcode::part(Service::Rc, Kind::Send, false, false, false);
const SEND_ONLY: Opcode = Opcode::part(Service::Rc, Kind::Send, true, true, false);
const READ_MIDDLE: Opcode = Opcode::part(Service::Rc, Kind::ReadResponse, false, false, false);
const ACKNOWLEDGE: Opcode = Opcode::single(Service::Rc, Kind::Acknowledge);

/// What became of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The engine executed or dropped the frame.
    Taken,
    /// The frame used a queue's last receive. Let the program post more before the next frame.
    TookLastReceive,
    /// The frame belongs to some other protocol.
    Foreign,
}

impl Engine {
    /// Queues requests, which the next [`transmit`](Self::transmit) starts to send.
    #[inline(always)]
    pub fn post_send<'a>(
        &mut self,
        qp: u32,
        requests: impl IntoIterator<Item = SendRequest<'a>>,
    ) -> Result<(), PostError> {
        let index = qp_index(qp);
        let qp = &mut self.qps[index];
        let posted =
            PostError::post_each(requests, |request| qp.post_send(&request, &mut self.shared));
        self.schedule.note_output(index, qp);
        posted
    }

    /// What [`post_send`](Self::post_send) would return now, without posting anything.
    pub fn check_send<'a>(
        &self,
        qp: u32,
        requests: impl IntoIterator<Item = SendRequest<'a>>,
    ) -> Result<(), PostError> {
        let qp = &self.qps[qp_index(qp)];
        PostError::post_each(requests.into_iter().enumerate(), |(ahead, request)| {
            qp.check_send(&request, ahead, &self.shared)
        })
    }

    /// Posts receives to a queue pair.
    #[inline]
    pub fn post_receive<'a>(
        &mut self,
        qp: u32,
        requests: impl IntoIterator<Item = ReceiveRequest<'a>>,
    ) -> Result<(), PostError> {
        let qp = &mut self.qps[qp_index(qp)];
        PostError::post_each(requests, |request| qp.post_receive(&request, &mut self.shared))
    }

    /// Posts receives to a shared receive queue.
    #[inline]
    pub fn post_srq_receive<'a>(
        &mut self,
        srq: u32,
        requests: impl IntoIterator<Item = ReceiveRequest<'a>>,
    ) -> Result<(), PostError> {
        let queue = &mut self.shared.srqs[srq as usize].queue;
        PostError::post_each(requests, |request| queue.push(&request))
    }

    /// Handles a received frame of any protocol.
    #[inline(always)]
    pub fn receive(&mut self, frame: &[u8], now: Cycles) -> Verdict {
        match ipv4_opcode(frame).filter(|_| self.flows.is_empty()) {
            Some(WRITE_MIDDLE) => self.receive_as::<{ WRITE_MIDDLE.0 }>(frame, now),
            Some(WRITE_ONLY) => self.receive_as::<{ WRITE_ONLY.0 }>(frame, now),
            Some(ACKNOWLEDGE) => self.receive_as::<{ ACKNOWLEDGE.0 }>(frame, now),
            Some(SEND_MIDDLE) => self.receive_as::<{ SEND_MIDDLE.0 }>(frame, now),
            Some(SEND_ONLY) => self.receive_as::<{ SEND_ONLY.0 }>(frame, now),
            Some(READ_MIDDLE) => self.receive_as::<{ READ_MIDDLE.0 }>(frame, now),
            _ if self.receive_any(frame, now) => {}
            _ => return Verdict::Foreign,
        }
        let ran_out = core::mem::take(&mut self.shared.receives_ran_out);
        if ran_out { Verdict::TookLastReceive } else { Verdict::Taken }
    }

    /// The receive path, specialised for one common opcode so that the compiler drops what that
    /// opcode does not need. This is why the path is `inline(always)`, and passes copies to cold
    /// calls.
    #[inline(never)]
    fn receive_as<const OPCODE: u8>(&mut self, frame: &[u8], now: Cycles) {
        match Packet::parse_ipv4(frame, self.shared.config.crc, Opcode(OPCODE)) {
            Some(packet) => self.dispatch(&packet, now),
            None => self.shared.counters.damaged += 1,
        }
    }

    /// The general receive path. Returns false for a frame of some other protocol.
    #[inline(never)]
    fn receive_any(&mut self, frame: &[u8], now: Cycles) -> bool {
        if self.flows.is_empty() || !self.steer(frame) {
            match Packet::parse(frame, self.shared.config.crc) {
                Ok(packet) => self.receive_packet(&packet, now),
                Err(Rejection::Damaged) => self.shared.counters.damaged += 1,
                Err(Rejection::NotRoce) => return false,
            }
        }
        true
    }

    /// Delivers a frame to the raw QPs whose flows match. Returns whether a flow consumed it.
    fn steer(&mut self, frame: &[u8]) -> bool {
        let targets = self.flows.steer(frame);
        for qp in targets.into_iter().flatten() {
            let delivered = self.qps[qp_index(qp)].receive_frame(frame, &mut self.shared);
            self.shared.counters.received += 1;
            self.shared.counters.dropped += u64::from(!delivered);
        }
        targets[1].is_some()
    }

    /// Takes a packet that the caller has parsed already.
    #[inline]
    pub fn receive_packet(&mut self, packet: &Packet<'_>, now: Cycles) {
        self.dispatch(packet, now);
    }

    #[inline(always)]
    fn dispatch(&mut self, packet: &Packet<'_>, now: Cycles) {
        if !packet.is_for(&self.shared.config.local) && !self.is_for_ipv6_port(&{ *packet }) {
            return;
        }
        self.shared.counters.received += 1;
        let index = match (packet.header.qp_number, self.management_qp) {
            (MANAGEMENT_QP_NUMBER, Some(handle)) => qp_index(handle),
            (number, _) => qp_index(number.wrapping_sub(self.number_offset)),
        };
        if let Some(qp) = self.qps.get_mut(index)
            && qp.receive(packet, &mut self.shared, now)
        {
            self.schedule.note_output(index, qp);
            self.schedule.note_timer(index, qp);
        } else {
            self.shared.counters.dropped += 1;
        }
    }

    /// Handles a packet that is not for the port's IPv4 address: delivers it if it is multicast,
    /// and returns whether it is for one of the port's IPv6 addresses.
    #[cold]
    fn is_for_ipv6_port(&mut self, packet: &Packet<'_>) -> bool {
        let Station { mac, ip } = packet.recipient();
        if ip.is_multicast() {
            self.receive_multicast(packet, ip.into());
        }
        mac == self.shared.config.local.mac && self.shared.owns(ip)
    }

    /// Whether [`transmit`](Self::transmit) may have something to send.
    #[inline]
    pub fn has_output(&self) -> bool {
        self.schedule.senders.first().is_some()
    }

    /// Whether there may be more to send than plain ACKs, which can wait to share a doorbell with a
    /// reply.
    #[inline]
    pub fn has_urgent_output(&self) -> bool {
        self.schedule.urgent
    }

    /// Sends until nothing is left, the sink is full, or `budget` frames have gone.
    #[inline]
    pub fn transmit(&mut self, sink: &mut impl FrameSink, now: Cycles, mut budget: u32) {
        let schedule = &mut self.schedule;
        while let Some(index) = schedule.senders.first() {
            let Some(qp) = self.qps.get_mut(index) else {
                schedule.senders.pop();
                continue;
            };
            let has_rivals = schedule.senders.last() != Some(index);
            let has_more = loop {
                if budget == 0 {
                    return;
                }
                let yielding = has_rivals && schedule.turn >= TURN - 1;
                match qp.transmit(sink, &mut self.shared, now, yielding) {
                    Step::LinkFull => return,
                    Step::NothingToSend => break false,
                    Step::Sent => self.shared.counters.sent += 1,
                }
                budget -= 1;
                schedule.turn = schedule.turn.saturating_add(1);
                schedule.note_timer(index, qp);
                if yielding || !qp.has_output() {
                    break qp.has_output();
                }
            };
            schedule.senders.pop();
            schedule.turn = 0;
            if has_more {
                schedule.senders.join(index);
            }
        }
        schedule.urgent = false;
    }

    /// No timer expires before this time.
    #[inline]
    pub fn next_timeout(&self) -> Cycles {
        self.schedule.earliest
    }

    /// Handles the timers that have expired. Pass in every received frame first.
    pub fn handle_timeouts(&mut self, now: Cycles) {
        self.schedule.earliest = NEVER;
        // Stop at the current tail, because QPs whose timers still run are queued again behind it.
        let mut last = self.schedule.timed.last();
        while last.is_some()
            && let Some(index) = self.schedule.timed.pop()
        {
            last.take_if(|last| *last == index);
            let Some(qp) = self.qps.get_mut(index) else { continue };
            if qp.deadline() <= now {
                qp.handle_timeout(&mut self.shared, now);
                self.schedule.note_output(index, qp);
            }
            self.schedule.note_timer(index, qp);
        }
    }
}
