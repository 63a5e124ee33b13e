//! Raw-packet QPs. Each is a send queue, a receive queue, and a TIR through which flow rules reach
//! the receive queue.

use ibv_hermit::provider::QpSpec;
use ibv_hermit::{QpState, Result};

use crate::firmware::{Command, Kind, time_stamp_format};
use crate::hca::Hca;
use crate::layout::contexts::{cmd_hca_cap, rqc, sqc, tirc, wq};
use crate::layout::messages::{
    create_rq_in, create_sq_in, create_tir_in, modify_rq_in, modify_sq_in,
};
use crate::layout::{Bits, op};
use crate::queues::{ReceiveShape, Ring};
use crate::{Bus, Cq, Srq};

const CYCLIC: u8 = 1;
const RESET: u8 = 0;
const READY: u8 = 1;
const ERROR: u8 = 3;

/// The card's objects behind a raw QP. A queue of depth 0 is not created.
#[derive(Clone, Copy, Default)]
pub struct RawQueues {
    pub send: Option<u32>,
    pub receive: Option<u32>,
    pub tir: Option<u32>,
}

impl RawQueues {
    pub fn number(&self) -> u32 {
        self.receive.or(self.send).unwrap_or(0)
    }
}

fn describe(ring: &Ring, pd: u32, entries: u32, entry_len: usize) -> Bits {
    Bits::new(wq::BITS)
        .set(wq::wq_type, CYCLIC)
        .set(wq::pd, pd)
        .set(wq::dbr_addr, ring.record_address())
        .set(wq::log_wq_sz, entries.ilog2())
        .set(wq::log_wq_stride, entry_len.ilog2())
        .put(wq::pas, ring.pages())
}

/// Maps a QP state to the states of the send queue and of the receive queue.
fn queue_states(state: QpState) -> [u8; 2] {
    match state {
        QpState::Reset => [RESET, RESET],
        QpState::ReadyToSend => [READY, READY],
        QpState::Error => [ERROR, ERROR],
        _ => [RESET, READY],
    }
}

/// The transitions that take a queue from one state to another. A queue enters the error state only
/// from the ready state, and leaves it only by a reset.
fn moves(from: u8, to: u8) -> impl Iterator<Item = (u8, u8)> {
    let direct = (from != to).then_some((from, to));
    let steps = if direct == Some((RESET, ERROR)) {
        [Some((RESET, READY)), Some((READY, ERROR))]
    } else {
        [direct, None]
    };
    steps.into_iter().flatten()
}

fn move_sender(number: u32, (from, to): (u8, u8), rate: Option<u16>) -> Command {
    let rate = rate.filter(|_| to == READY);
    let context = Bits::new(sqc::BITS)
        .set(sqc::state, to)
        .set(sqc::packet_pacing_rate_limit_index, rate.unwrap_or(0));
    Command::new(op::MODIFY_SQ)
        .set(modify_sq_in::sqn, number)
        .set(modify_sq_in::sq_state, from)
        .set(modify_sq_in::modify_bitmask, rate.is_some())
        .put(modify_sq_in::ctx, context)
}

impl<B: Bus> Hca<B> {
    pub fn create_raw_queues(
        &self,
        spec: &QpSpec<'_, Cq, Srq>,
        user_index: u32,
        (send_ring, blocks, uar): (&Ring, u32, u32),
        (receive_ring, shape): (&Ring, ReceiveShape),
    ) -> Result<RawQueues> {
        let port = self.ethernet()?;

        let clock = |capability| time_stamp_format(self.capabilities.get(capability));
        let mut queues = RawQueues::default();
        let mut create = || {
            let mut firmware = self.firmware();
            if blocks > 0 {
                let context = Bits::new(sqc::BITS)
                    .set(sqc::flush_in_error_en, true)
                    .set(sqc::ts_format, clock(cmd_hca_cap::sq_ts_format))
                    .set(sqc::user_index, user_index)
                    .set(sqc::cqn, spec.send_cq.0.number)
                    .set(sqc::tis_lst_sz, 1_u8)
                    .set(sqc::tis_num_0, port.tis)
                    .put(sqc::wq, describe(send_ring, spec.pd, blocks, 64).set(wq::uar_page, uar));
                let command = Command::new(op::CREATE_SQ).put(create_sq_in::ctx, context);
                queues.send = Some(firmware.create(&Kind::SQ, command)?);
            }
            if shape.entries > 0 {
                let context = Bits::new(rqc::BITS)
                    // VLAN tags stay in their frames.
                    .set(rqc::vsd, true)
                    .set(rqc::flush_in_error_en, true)
                    .set(rqc::ts_format, clock(cmd_hca_cap::rq_ts_format))
                    .set(rqc::user_index, user_index)
                    .set(rqc::cqn, spec.receive_cq.0.number)
                    .put(
                        rqc::wq,
                        describe(receive_ring, spec.pd, shape.entries, 16 * shape.stride),
                    );
                let command = Command::new(op::CREATE_RQ).put(create_rq_in::ctx, context);
                let receive = *queues.receive.insert(firmware.create(&Kind::RQ, command)?);
                let context = Bits::new(tirc::BITS)
                    .set(tirc::inline_rqn, receive)
                    .set(tirc::transport_domain, port.transport_domain);
                let command = Command::new(op::CREATE_TIR).put(create_tir_in::ctx, context);
                queues.tir = Some(firmware.create(&Kind::TIR, command)?);
            }
            Ok(())
        };
        create().map(|()| queues).inspect_err(|_| self.destroy_raw_queues(queues))
    }

    pub fn destroy_raw_queues(&self, queues: RawQueues) {
        let parts = [(Kind::TIR, queues.tir), (Kind::RQ, queues.receive), (Kind::SQ, queues.send)];
        for (kind, number) in parts {
            number.into_iter().for_each(|number| self.firmware().destroy(&kind, number));
        }
    }

    /// Points a send queue in the ready state at another entry of the card's rate table.
    pub fn pace_raw_queue(&self, queues: RawQueues, rate: u16) -> Result<()> {
        let Some(number) = queues.send else { return Ok(()) };
        self.firmware().execute(move_sender(number, (READY, READY), Some(rate))).map(drop)
    }

    /// Moves both queues from one QP state to another. `rate` is as in
    /// [`pace_raw_queue`](Self::pace_raw_queue), and applies when the send queue becomes ready.
    pub fn move_raw_queues(
        &self,
        queues: RawQueues,
        states: [QpState; 2],
        rate: Option<u16>,
    ) -> Result<()> {
        let [from, to] = states.map(queue_states);
        let mut firmware = self.firmware();
        for (number, step) in queues.send.into_iter().cycle().zip(moves(from[0], to[0])) {
            firmware.execute(move_sender(number, step, rate))?;
        }
        for (number, (from, to)) in queues.receive.into_iter().cycle().zip(moves(from[1], to[1])) {
            let command = Command::new(op::MODIFY_RQ)
                .set(modify_rq_in::rqn, number)
                .set(modify_rq_in::rq_state, from)
                .put(modify_rq_in::ctx, Bits::new(rqc::BITS).set(rqc::state, to));
            firmware.execute(command)?;
        }
        Ok(())
    }
}
