//! Completion queues.

use crate::events::{COUNTER_MASK, Event};
use crate::firmware::objects::Kind;
use crate::hca::Hca;
use crate::layout::segments::{cq_doorbell, cqe, eqe};
use crate::layout::{
    Field, cqc, create_cq_in, create_cq_out, destroy_cq_in, modify_cq_in, set_all,
};
use crate::refusal::Outcome;
use crate::rings::{BLOCK, PageList, check_record};

/// The longest message that scatter-to-CQE puts in a CQE of 64 bytes.
pub const DATA_IN_CQE: usize = 32;
const OVERRUN: u32 = 1;
/// The mask bits for the period, the count and the mode of CQ moderation.
const MODERATION_FIELDS: u32 = 0b1_0011;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opcode {
    Request = 0,
    WriteWithImmediate = 1,
    Send = 2,
    SendWithImmediate = 3,
    SendWithInvalidate = 4,
    RequestError = 13,
    ReceiveError = 14,
}

/// The syndrome of an error CQE.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syndrome {
    LocalLength = 0x01,
    LocalOperation = 0x02,
    LocalProtection = 0x04,
    Flushed = 0x05,
    WindowBind = 0x06,
    BadResponse = 0x10,
    RemoteInvalidRequest = 0x12,
    RemoteAccess = 0x13,
    RemoteOperation = 0x14,
    RetryExceeded = 0x15,
    RnrRetryExceeded = 0x16,
}

/// The CQ that a queue completes to, and the queue's identity in its CQEs.
#[derive(Clone, Copy, Default)]
pub struct Reporter {
    pub cq: u32,
    pub queue: u32,
    pub user_index: u32,
}

struct Arming {
    sequence: u32,
    solicited_only: bool,
}

pub struct Cq {
    buffer: PageList,
    log_size: u32,
    stride: u64,
    record: u64,
    uar: u32,
    eq: u32,
    ignores_overrun: bool,
    overrun: bool,
    produced: u32,
    /// The value of `produced` after the last solicited or failed completion.
    solicited: u32,
    /// The value of `produced` at the last event, so that no completion raises two events.
    notified: u32,
    armed: Option<Arming>,
    /// The sequence number of the last arming that raised its event.
    answered: Option<u32>,
}

impl Hca {
    pub fn create_cq(&mut self, input: &[u8], output: &mut [u8]) -> Outcome {
        let context = create_cq_in::cq_context.of(input);
        let log_size = cqc::log_cq_size.get(context);
        let entry_size = cqc::cqe_sz.get(context);
        require!(log_size <= 22, BadParameter, "2^{log_size} completions are over the capability");
        require!(entry_size <= 1, BadParameter, "cqc.cqe_sz is {entry_size}, not 0 or 1");
        let stride = (BLOCK as u64) << entry_size;
        let buffer = PageList::of_queue(
            &self.bus,
            create_cq_in::pas.of(input),
            cqc::log_page_size.get(context),
            cqc::page_offset.get(context),
            stride << log_size,
        )?;
        let cq = Cq {
            buffer,
            log_size,
            stride,
            record: check_record(&self.bus, cqc::dbr_addr.get64(context))?,
            uar: cqc::uar_page.get(context),
            eq: cqc::c_eqn_or_apu_element.get(context),
            ignores_overrun: cqc::oi.is_set(context),
            overrun: false,
            produced: 0,
            solicited: 0,
            notified: 0,
            armed: None,
            answered: None,
        };
        let number = self.objects.create(Kind::Cq, &[(Kind::Uar, cq.uar), (Kind::Eq, cq.eq)])?;
        self.cqs.insert(number, cq);
        create_cq_out::cqn.set(output, number);
        Ok(())
    }

    /// Moderation only allows an event to be late, so the model need not act on it.
    pub fn modify_cq(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        self.objects.find(Kind::Cq, modify_cq_in::cqn.get(input))?;
        let fields = modify_cq_in::modify_field_select_resize_field_select.get(input);
        require!(
            crate::firmware::op_mod(input) == 0 && fields & !MODERATION_FIELDS == 0,
            BadParameter,
            "only a CQ's moderation can be changed"
        );
        Ok(())
    }

    pub fn destroy_cq(&mut self, input: &[u8], _: &mut [u8]) -> Outcome {
        self.cqs.remove(&self.objects.destroy(Kind::Cq, destroy_cq_in::cqn.get(input))?);
        Ok(())
    }

    /// Writes the CQE for the send or receive WQE whose counter is `counter`.
    pub fn complete(&mut self, to: Reporter, opcode: Opcode, counter: u16, more: &[(Field, u32)]) {
        self.complete_with_data(to, (opcode, counter), more, None);
    }

    /// The same, with a message in the place of the CQE's first half.
    pub fn complete_with_data(
        &mut self,
        to: Reporter,
        (opcode, counter): (Opcode, u16),
        more: &[(Field, u32)],
        message: Option<&[u8]>,
    ) {
        let mut entry = [0; BLOCK];
        let failed = matches!(opcode, Opcode::RequestError | Opcode::ReceiveError);
        cqe::timestamp.set(&mut entry, if failed { 0 } else { self.ticks() });
        cqe::opcode.set(&mut entry, opcode as u8);
        cqe::qpn.set(&mut entry, to.queue);
        cqe::user_index.set(&mut entry, to.user_index);
        cqe::wqe_counter.set(&mut entry, counter);
        set_all(&mut entry, more);
        if let Some(message) = message {
            entry[..DATA_IN_CQE].fill(0);
            entry[..message.len()].copy_from_slice(message);
            cqe::has_data.set(&mut entry, true);
        }

        let Some(cq) = self.cqs.get_mut(&to.cq).filter(|cq| !cq.overrun) else { return };
        let pending = cq.produced.wrapping_sub(self.bus.read_counter(cq.record)) & COUNTER_MASK;
        if pending >= 1 << cq.log_size && !cq.ignores_overrun {
            cq.overrun = true;
            self.violation(format!("CQ {:#x} overflowed, by its doorbell record", to.cq));
            return self
                .raise(Event::CqError, &[(eqe::failed_cqn, to.cq), (eqe::cq_syndrome, OVERRUN)]);
        }
        let urgent = failed || cqe::solicited.is_set(&entry);
        cq.buffer.produce(&self.bus, cq.produced, cq.log_size, cq.stride, &mut entry);
        cq.produced = cq.produced.wrapping_add(1);
        if urgent {
            cq.solicited = cq.produced;
        }
        if cq.armed.as_ref().is_some_and(|arming| urgent || !arming.solicited_only) {
            self.notify(to.cq);
        }
    }

    pub fn complete_in_error(&mut self, to: Reporter, opcode: Opcode, counter: u16, why: Syndrome) {
        self.complete(to, opcode, counter, &[(cqe::syndrome, why as u32)]);
    }

    /// Raises a CQ's completion event, and disarms the CQ.
    pub fn notify(&mut self, number: u32) {
        let Some(cq) = self.cqs.get_mut(&number) else { return };
        cq.answered = cq.armed.take().map(|arming| arming.sequence).or(cq.answered);
        cq.notified = cq.produced;
        let eq = cq.eq;
        self.post_event(eq, Event::Completion, &[(eqe::number, number)]);
    }

    pub fn arm_cq(&mut self, uar: u32, doorbell: &[u8]) -> Result<(), String> {
        let number = cq_doorbell::cqn.get(doorbell);
        let cq = self.cqs.get_mut(&number).filter(|cq| cq.uar == uar);
        let cq = cq.ok_or_else(|| format!("it has no CQ {number:#x}"))?;
        let sequence = cq_doorbell::sequence.get(doorbell);
        // The driver has not yet seen the event that answered this arming.
        if cq.answered == Some(sequence) {
            return Ok(());
        }
        let solicited_only = cq_doorbell::solicited_only.is_set(doorbell)
            && cq.armed.as_ref().is_none_or(|arming| arming.solicited_only);
        cq.armed = Some(Arming { sequence, solicited_only });
        let latest = if solicited_only { cq.solicited } else { cq.produced };
        let is_before =
            |count| (1..COUNTER_MASK / 2).contains(&(latest.wrapping_sub(count) & COUNTER_MASK));
        if is_before(cq_doorbell::consumer.get(doorbell)) && is_before(cq.notified) {
            self.notify(number);
        }
        Ok(())
    }
}
