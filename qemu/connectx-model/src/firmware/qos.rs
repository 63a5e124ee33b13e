//! The port's trust, its priorities and its flow control. They are stored, and the link ignores them.

use crate::hca::Hca;
use crate::layout::{
    pfcc_reg, qcam_reg, qpdpm_dscp_reg, qpdpm_reg, qpts_reg, query_cong_status_in,
    query_cong_status_out,
};
use crate::refusal::Outcome;

pub const QPTS: u32 = 0x4002;
pub const QPDPM: u32 = 0x4013;
pub const QCAM: u32 = 0x4019;
pub const PFCC: u32 = 0x5007;

const TRUST_PCP: u32 = 1;
const TRUST_DSCP: u32 = 2;

/// These settings are the port's, and so outlive a function's reset.
#[derive(Clone)]
pub struct Qos {
    trust: u32,
    priorities: [u32; 64],
    /// For sending and for receiving.
    pfc: [u32; 2],
    pause: [u32; 2],
}

impl Default for Qos {
    fn default() -> Self {
        let priorities = std::array::from_fn(|dscp| dscp as u32 / 8);
        Self { trust: TRUST_PCP, priorities, pfc: [0; 2], pause: [1; 2] }
    }
}

impl Qos {
    fn write(&mut self, register: u32, given: &[u8]) -> Outcome {
        match register {
            QPTS => {
                let trust = qpts_reg::trust_state.get(given);
                require!(matches!(trust, TRUST_PCP | TRUST_DSCP), BadParameter, "trust {trust}");
                self.trust = trust;
            }
            QPDPM => {
                let entries = qpdpm_reg::dscp.of(given).chunks(2).zip(&mut self.priorities);
                for (entry, priority) in entries.filter(|(it, _)| qpdpm_dscp_reg::e.is_set(it)) {
                    *priority = qpdpm_dscp_reg::prio.get(entry);
                }
            }
            PFCC => {
                use pfcc_reg::*;
                let fields = [(prio_mask_tx, pfctx), (prio_mask_rx, pfcrx)];
                let pause = [pptx, pprx].map(|field| field.get(given));
                let pfc = std::array::from_fn(|direction| {
                    let (mask, value) = fields[direction];
                    self.pfc[direction] & !mask.get(given) | value.get(given) & mask.get(given)
                });
                require!(pfc == [0; 2] || pause == [0; 2], BadParameter, "PFC excludes pause");
                (self.pfc, self.pause) = (pfc, pause);
            }
            _ => return Err(refusal!(BadParameter, "register {register:#x} is read-only")),
        }
        Ok(())
    }

    fn read(&self, register: u32, data: &mut [u8]) {
        match register {
            QPTS => qpts_reg::trust_state.set(data, self.trust),
            QPDPM => {
                let entries = qpdpm_reg::dscp.of_mut(data).chunks_mut(2).zip(self.priorities);
                entries.for_each(|(entry, priority)| qpdpm_dscp_reg::prio.set(entry, priority));
            }
            PFCC => {
                use pfcc_reg::*;
                let values = self.pfc.into_iter().chain(self.pause);
                [pfctx, pfcrx, pptx, pprx].iter().zip(values).for_each(|(f, it)| f.set(data, it));
            }
            // A bit for each register, by its number from 0x4000.
            _ => qcam_reg::qos_access_reg_cap_mask
                .put(data, &(1_u128 << (QPTS & 0xff) | 1 << (QPDPM & 0xff)).to_be_bytes()),
        }
    }
}

impl Hca {
    pub fn access_qos(
        &mut self,
        register: u32,
        written: Option<&[u8]>,
        data: &mut [u8],
    ) -> Outcome {
        require!(register == PFCC || self.config.is_cx6dx(), BadParameter, "there is no qcam_reg");
        if let Some(given) = written {
            require!(!self.config.is_virtual(), BadOpcode, "only a physical function sets QoS");
            self.check_optional()?;
            self.qos.write(register, given)?;
        }
        self.qos.read(register, data);
        Ok(())
    }

    /// RoCE's congestion control is on for every priority, as on a card that is shipped.
    pub fn query_ecn(&mut self, input: &[u8], output: &mut [u8]) -> Outcome {
        require!(self.config.is_cx6dx(), BadOpcode, "there is no cc_query_allowed");
        let is_of_roce = matches!(query_cong_status_in::cong_protocol.get(input), 1 | 2);
        query_cong_status_out::enable.set(output, is_of_roce);
        Ok(())
    }
}
