//! The port's trust, its map from DSCP to priority, its flow control and its ECN.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use ibv_hermit::Result;
use ibv_hermit_hal::qos::{Priorities, Qos, Trust};

use crate::Bus;
use crate::firmware::{Base, Capabilities, Command, Firmware};
use crate::hca::Hca;
use crate::layout::contexts::{cmd_hca_cap, pfcc_reg, qcam_reg, qpdpm_reg, qpts_reg};
use crate::layout::messages::{query_cong_status_in, query_cong_status_out};
use crate::layout::{Bits, op};

const QPTS: u16 = 0x4002;
const QPDPM: u16 = 0x4013;
const QCAM: u16 = 0x4019;
const PFCC: u16 = 0x5007;
const TRUST_PCP: u32 = 1;
const TRUST_DSCP: u32 = 2;
/// In an entry of QPDPM: change this DSCP's priority.
const UPDATE: u8 = 0x80;
/// The two halves of RoCE's congestion control: reacting to notices, and sending them.
const ECN_ROLES: [u8; 2] = [1, 2];

/// The contents of a register with nothing but the port's number, which all three have in one place.
fn of_port(bits: usize) -> Bits {
    Bits::new(bits).set(qpts_reg::local_port, 1_u8)
}

/// `None` if the card cannot trust the DSCP, or does not tell this function.
pub fn trust<B: Bus>(firmware: &mut Firmware<B>, capabilities: &Capabilities) -> Option<Trust> {
    capabilities.has(cmd_hca_cap::qcam_reg).then_some(())?;
    let offer = firmware.read_register(QCAM, Bits::new(qcam_reg::BITS)).ok()?;
    let registers =
        u128::from_be_bytes(*offer.part(qcam_reg::qos_access_reg_cap_mask).0.first_chunk()?);
    [QPTS, QPDPM].iter().all(|register| registers >> (register & 0xff) & 1 != 0).then_some(())?;
    let state = firmware.read_register(QPTS, of_port(qpts_reg::BITS)).ok()?;
    Some(if state.get(qpts_reg::trust_state) == TRUST_DSCP { Trust::Dscp } else { Trust::Pcp })
}

/// The lossless priorities, and whether the port has plain pause frames.
pub fn flow_control<B: Bus>(firmware: &mut Firmware<B>) -> Option<(Priorities, bool)> {
    let state = firmware.read_register(PFCC, of_port(pfcc_reg::BITS)).ok()?;
    let pfc = state.get(pfcc_reg::pfctx) | state.get(pfcc_reg::pfcrx);
    Some((Priorities(pfc as u8), state.has(pfcc_reg::pptx) || state.has(pfcc_reg::pprx)))
}

/// Writes a register unless it has these contents, and has the shutdown write the old ones back.
/// Returns whether it wrote.
fn replace<B: Bus>(
    firmware: &mut Firmware<B>,
    register: u16,
    [old, new]: [Bits; 2],
) -> Result<bool> {
    let differs = old.0 != new.0;
    if differs {
        firmware.write_register(register, new)?;
        firmware.remember(register.into(), Command::access_register(register, old));
    }
    Ok(differs)
}

/// Returns whether PFC has changed.
pub fn apply<B: Bus>(
    firmware: &mut Firmware<B>,
    base: &Base<B>,
    capabilities: &Capabilities,
    qos: &Qos,
) -> Result<bool> {
    let now = trust(firmware, capabilities);
    if now.is_none() && qos.wanted_trust() == Some(Trust::Dscp) {
        return Err(base.lacks("priorities by DSCP"));
    }
    if let Some(states) = now.zip(qos.wanted_trust()) {
        let contents = <[Trust; 2]>::from(states).map(|trust| {
            let state = if trust == Trust::Dscp { TRUST_DSCP } else { TRUST_PCP };
            of_port(qpts_reg::BITS).set(qpts_reg::trust_state, state)
        });
        replace(firmware, QPTS, contents)?;
    }
    if let Some(map) = qos.dscp_priorities {
        let old = firmware.read_register(QPDPM, of_port(qpdpm_reg::BITS))?.part(qpdpm_reg::dscp);
        let contents = [[None; 64], map.0].map(|changes| {
            let entries = old.0.as_chunks().0.iter().zip(changes);
            let list = entries
                .flat_map(|(&[_, priority], change)| [UPDATE, change.unwrap_or(priority & 0xf)]);
            of_port(qpdpm_reg::BITS).put(qpdpm_reg::dscp, list.collect::<Vec<_>>())
        });
        replace(firmware, QPDPM, contents)?;
    }
    let Some(Priorities(pfc)) = qos.pfc else { return Ok(false) };
    use pfcc_reg::*;
    let state = firmware.read_register(PFCC, of_port(BITS))?;
    let all = of_port(BITS).set(prio_mask_tx, u8::MAX).set(prio_mask_rx, u8::MAX);
    let old =
        [pptx, pprx, pfctx, pfcrx].into_iter().fold(all, |old, it| old.set(it, state.get(it)));
    let mut new = old.clone().set(pfctx, pfc).set(pfcrx, pfc);
    if pfc != 0 {
        // A port has either PFC or plain pause frames.
        new = new.set(pptx, false).set(pprx, false);
    }
    replace(firmware, PFCC, [old, new])
}

impl<B: Bus> Hca<B> {
    /// The priorities on which both halves of ECN are on. That is a setting of the firmware.
    fn ecn(&self) -> Option<Priorities> {
        self.capabilities.has(cmd_hca_cap::cc_query_allowed).then_some(())?;
        let mut set = u8::MAX;
        for (role, priority) in
            ECN_ROLES.into_iter().flat_map(|role| (0..8_u8).map(move |it| (role, it)))
        {
            let query = Command::new(op::QUERY_CONG_STATUS)
                .set(query_cong_status_in::cong_protocol, role)
                .set(query_cong_status_in::priority, priority);
            if !self.firmware().execute(query).ok()?.has(query_cong_status_out::enable) {
                set &= !(1 << priority);
            }
        }
        Some(Priorities(set))
    }

    /// What the port says of itself, for a report.
    pub fn describe_qos(&self) -> Option<String> {
        let trust = trust(&mut self.firmware(), &self.capabilities);
        let flow_control = flow_control(&mut self.firmware());
        let parts = [
            trust.map(|trust| format!("trust {trust}")),
            flow_control.map(|(pfc, _)| format!("PFC {pfc}")),
            flow_control.map(|(_, pauses)| format!("pause {}", if pauses { "on" } else { "off" })),
            self.ecn().map(|ecn| format!("ECN {ecn}")),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }
}
