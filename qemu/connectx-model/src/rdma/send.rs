//! From a doorbell to packets, and from the transport's completions to the driver's.

use ibv_hermit::{
    AsyncEvent, Completion, CompletionKind, Destination, Operation, Status as Ending,
};

use super::channel::{RECEIVE, TURN};
use super::view::{Buffer, Prelude};
use super::wqe::{Flaw, NOP, Payload, Reader, Request, Ticket, Work};
use super::{Qp, Service, State};
use crate::Fault;
use crate::completions::{Opcode, Reporter, Syndrome};
use crate::events::Event;
use crate::hca::Hca;
use crate::layout::segments::{av, cqe};
use crate::layout::{dctc, qpc};
use crate::registers::FIRMWARE_ERROR;

fn syndrome_of(ending: Ending) -> Result<(), Syndrome> {
    Err(match ending {
        Ending::Success => return Ok(()),
        Ending::LocalLength => Syndrome::LocalLength,
        Ending::LocalProtection => Syndrome::LocalProtection,
        Ending::Flushed => Syndrome::Flushed,
        Ending::RemoteInvalidRequest => Syndrome::RemoteInvalidRequest,
        Ending::RemoteAccess => Syndrome::RemoteAccess,
        Ending::RemoteOperation => Syndrome::RemoteOperation,
        Ending::RetryExceeded => Syndrome::RetryExceeded,
        Ending::RnrRetryExceeded => Syndrome::RnrRetryExceeded,
        _ => Syndrome::BadResponse,
    })
}

impl Hca {
    pub fn accept_request(&mut self, qp: &mut Qp, index: u16, bytes: &[u8]) {
        let mut reader = Reader::new(bytes, self.config.trace);
        let mut ticket = reader.ticket(index);
        let mut work =
            reader.check_control(qp.number, index).and_then(|()| reader.work(qp.service));
        self.outbox.records.extend(reader.into_record(qp.number));
        if let Ok(Some(Work { payload, .. })) = &work {
            let length = payload.length();
            let log_limit = qpc::log_msg_max.get(&qp.context);
            ticket.length = length as u32;
            if length > 1 << log_limit && qp.service != Service::Umr {
                let why =
                    format!("its {length} bytes are over the QP's log_msg_max of {log_limit}");
                work = Err((Syndrome::LocalLength, why));
            }
        }
        let is_of_a_test =
            !matches!(qp.service, Service::Qp0 | Service::Qp1) && ticket.opcode != NOP;
        if is_of_a_test && self.count_request() {
            work = Err((Syndrome::LocalProtection, "a test asked for that".into()));
        }
        qp.backlog.push_back(Request { ticket, work });
    }

    /// Counts a request, and injects any fault that is due. Returns whether the request is to fail.
    fn count_request(&mut self) -> bool {
        self.requests += 1;
        let count = self.requests;
        if self.strikes(&Fault::Health(count)) {
            self.die(FIRMWARE_ERROR);
        } else if self.strikes(&Fault::Stall(count)) {
            self.die(0);
        } else if self.strikes(&Fault::LinkDown(count)) {
            self.port.link.is_cut = true;
            self.update_link();
        } else if self.strikes(&Fault::Syndrome(count)) {
            self.fall_ill(FIRMWARE_ERROR);
        } else if self.strikes(&Fault::RefusePages(count)) {
            self.offer_pages_in_vain();
        }
        self.strikes(&Fault::ErrorCqe(count))
    }

    pub fn handle_timeouts(&mut self, qp: &mut Qp) {
        qp.channels.iter_mut().for_each(|channel| channel.engine.handle_timeouts(self.now));
        self.collect_completions(qp);
        self.configure_port(qp);
    }

    pub fn take_turn(&mut self, qp: &mut Qp) {
        let mut busy = false;
        if qp.state == State::Error {
            self.flush(qp);
            self.go_on_draining(qp);
        } else if qp.pacer.due() > self.now {
            return self.wake_at(qp.number, qp.pacer.due());
        } else {
            let is_paced = |qp: &Qp, now| qp.pacer.due() > now;
            busy = (0..TURN).all(|_| is_paced(qp, self.now) || self.start_request(qp));
        }
        for channel in &mut qp.channels {
            for frame in channel.transmit(self.now) {
                qp.pacer.count(&frame, &channel.way, self.now);
                self.send_packet(frame, &channel.way);
                busy = true;
            }
            self.wake_at(qp.number, channel.engine.next_timeout());
        }
        self.collect_completions(qp);
        if busy {
            self.wake(qp.number);
        }
    }

    /// Returns false if the oldest request of the backlog must wait, or there is none.
    fn start_request(&mut self, qp: &mut Qp) -> bool {
        let Some(Request { work, .. }) = qp.backlog.front() else { return false };
        let chosen = match work {
            Ok(Some(Work { umr: Some(_), .. })) => None,
            Ok(Some(work)) if qp.service == Service::Dci => self.find_session(qp, &work.vector),
            Ok(Some(_)) if qp.service.is_connected() => Some(0),
            _ => None,
        };
        // Completions keep their order, so only a request on the busy channel need not wait.
        let blocks = |(index, channel): (usize, &super::Channel)| match chosen == Some(index) {
            true => !channel.has_room(),
            false => !channel.in_flight.is_empty(),
        };
        if qp.channels.iter().enumerate().any(blocks) {
            return false;
        }
        let Some(Request { ticket, work }) = qp.backlog.pop_front() else { return false };
        let ended = work.and_then(|work| match work {
            None => Ok(true),
            Some(Work { umr: Some(request), payload, .. }) => {
                let changed = match payload {
                    Payload::List(list) if qp.service == Service::Umr => {
                        self.keys.register(qp.pd, &request, &list)
                    }
                    _ => self.keys.run_umr(qp.pd, qp.number, &request),
                };
                changed.map(|()| true).map_err(|why| (Syndrome::WindowBind, why))
            }
            Some(work) if qp.service.is_datagram() => self.send_datagram(qp, &work).map(|()| true),
            Some(work) => self.hand_over(qp, chosen, ticket, work).map(|()| false),
        });
        match ended {
            Ok(true) => self.complete_request(qp.sends, &ticket, Ok(())),
            Ok(false) => {}
            Err(flaw) => {
                self.fail_request(qp.sends, &ticket, flaw);
                self.enter_error(qp);
            }
        }
        true
    }

    /// Gives a request to the transport. On DC, no channel means that one must be opened.
    fn hand_over(
        &mut self,
        qp: &mut Qp,
        channel: Option<usize>,
        ticket: Ticket,
        work: Work,
    ) -> Result<(), Flaw> {
        let mut preludes = Vec::new();
        let index = match channel {
            Some(index) => index,
            None => {
                preludes.push(Prelude::DcKey(av::key.get64(&work.vector)));
                self.open_session(qp, &work.vector)?
            }
        };
        preludes.extend(work.masked.map(Prelude::Masked));
        let channel = &mut qp.channels[index];
        let pd = qp.pd;
        let destination = match qp.service {
            Service::Xrc => Destination::Xrc(work.xrc_srq),
            Service::Dci => Destination::Xrc(channel.session),
            _ => Destination::Implied,
        };
        let is_atomic =
            matches!(work.operation, Operation::FetchAdd(..) | Operation::CompareSwap { .. });
        let buffer = match work.payload {
            Payload::Inline(bytes) => (Buffer::Inline(bytes), ticket.length),
            Payload::List(list) if is_atomic => {
                let big_endian = ticket.length != 8 || !self.capabilities.atomics_in_host_order();
                (Buffer::AtomicResult { pd, place: list[0], big_endian }, 8)
            }
            Payload::List(list) => (Buffer::List { pd, list }, ticket.length),
        };
        channel.post(ticket, &preludes, (work.operation, work.flags, destination), buffer);
        Ok(())
    }

    pub fn fail_request(&mut self, to: Reporter, ticket: &Ticket, (syndrome, why): Flaw) {
        let index = ticket.index;
        let queue = to.queue;
        self.violation(format!("WQE {index:#x} of queue {queue:#x} ends in {syndrome:?}: {why}"));
        self.complete_request(to, ticket, Err(syndrome));
    }

    pub fn complete_request(&mut self, to: Reporter, ticket: &Ticket, end: Result<(), Syndrome>) {
        let opcode = (cqe::wqe_opcode, ticket.opcode);
        match end {
            Ok(()) if !ticket.signalled => {}
            Ok(()) => {
                let fields = [opcode, (cqe::byte_count, ticket.length)];
                self.complete(to, Opcode::Request, ticket.index, &fields);
                if ticket.raises_event {
                    self.notify(to.cq);
                }
            }
            Err(why) => {
                let fields = [opcode, (cqe::syndrome, why as u32)];
                self.complete(to, Opcode::RequestError, ticket.index, &fields);
            }
        }
    }

    pub(super) fn collect_completions(&mut self, qp: &mut Qp) {
        self.collect_with(qp, &[]);
    }

    /// Turns the transport's completions into CQEs. `arrival` describes the packet just received.
    pub(super) fn collect_with(&mut self, qp: &mut Qp, arrival: &[(crate::layout::Field, u32)]) {
        let set =
            if qp.service == Service::Dct { dctc::counter_set_id } else { qpc::counter_set_id };
        for channel in &mut qp.channels {
            let counted = channel.engine.counters();
            let before = std::mem::replace(&mut channel.counted, counted);
            self.counters.count_errors(set.get(&qp.context), [before, counted]);
            let mut slot = [Completion::default()];
            while channel.engine.completions().poll(channel.cq, &mut slot) == Ok(1) {
                let [Completion { id, status, kind, length, immediate, .. }] = slot;
                let key = id as u32;
                let end = syndrome_of(status);
                let buffer = channel.view.state().buffers.remove(&key);
                if let Err(syndrome) = end {
                    self.explain(qp.number, syndrome, channel.view.state().denial.take());
                }
                if key != RECEIVE {
                    if let Some((_, ticket)) =
                        channel.in_flight.pop_front_if(|(its, _)| *its == key)
                    {
                        self.complete_request(qp.sends, &ticket, end);
                    }
                } else if let Some((to, counter)) = channel.receive.take() {
                    let opcode = match (kind, immediate) {
                        (CompletionKind::ReceiveWrite, _) => Opcode::WriteWithImmediate,
                        (CompletionKind::ReceiveInvalidate, _) => Opcode::SendWithInvalidate,
                        (_, Some(_)) => Opcode::SendWithImmediate,
                        (_, None) => Opcode::Send,
                    };
                    let message = if let Some(Buffer::ForCqe(bytes)) = &buffer {
                        Some(&bytes[..])
                    } else {
                        None
                    };
                    let own = [(cqe::byte_count, length), (cqe::immediate, immediate.unwrap_or(0))];
                    match end {
                        Ok(()) => self.complete_with_data(
                            to,
                            (opcode, counter),
                            &[&own, arrival].concat(),
                            message,
                        ),
                        Err(why) => self.complete_in_error(to, Opcode::ReceiveError, counter, why),
                    }
                }
            }
        }
        // A DC target outlives the failure of a connection.
        if qp.service != Service::Dct && qp.channels.iter().any(super::Channel::has_failed) {
            self.enter_error(qp);
        }
    }

    /// Raises events for the peer's requests that the transport has refused.
    pub(super) fn report_refusals(&mut self, qp: &mut Qp, index: usize) {
        let channel = &mut qp.channels[index];
        while let Some(happened) = channel.engine.completions().async_event() {
            let why = channel.view.state().denial.take();
            let why = why.unwrap_or_else(|| "it is malformed, or one read too many".into());
            self.note(format!("QP {:#x} refused a request: {why}", qp.number));
            match happened {
                _ if qp.service == Service::Dct => {}
                AsyncEvent::QpAccessError(_) => self.raise_for_qp(Event::AccessError, qp.number),
                _ => self.raise_for_qp(Event::InvalidRequest, qp.number),
            }
        }
    }

    fn explain(&mut self, qp: u32, syndrome: Syndrome, denial: Option<String>) {
        let text = format!("a request of QP {qp:#x} ends in {syndrome:?}");
        match (syndrome, denial) {
            (Syndrome::Flushed, _) => {}
            (Syndrome::LocalProtection, Some(why)) => self.violation(format!("{text}: {why}")),
            _ => self.note(text),
        }
    }
}
