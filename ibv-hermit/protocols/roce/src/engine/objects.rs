//! Creating, changing and destroying an engine's objects.

use alloc::vec::Vec;

use ibv_hermit::provider::{QpSpec, SrqSpec};
use ibv_hermit::{Error, FlowRule, Mac, Path, QpState, Result, Transition, Transport};

use super::{Engine, FIRST_QP_NUMBER, MANAGEMENT_QP_NUMBER, qp_index};
use crate::limits;
use crate::qp::Qp;
use crate::receive_queue::{ReceiveQueue, SharedQueue};
use crate::wire::Psn;

impl Engine {
    /// Allocates a number for a PD or an XRC domain. Numbers are never reused.
    pub fn create_domain(&mut self) -> Result<u32> {
        Error::check_limit("domain", u64::from(self.last_domain) + 1, u32::MAX.into())?;
        self.last_domain += 1;
        Ok(self.last_domain)
    }

    /// Creates an address handle. `next_hop` is the MAC address of the path's first hop.
    pub fn create_ah(&mut self, pd: u32, path: &Path, next_hop: Mac) -> Result<u32> {
        let shared = &mut self.shared;
        let entropy = shared.address_handles.next_number()?;
        let route = shared.route(path, shared.config.active_mtu()?, next_hop, entropy)?;
        shared.address_handles.insert((pd, route))
    }

    /// Destroys an address handle.
    pub fn destroy_ah(&mut self, handle: u32) {
        self.shared.address_handles.remove(handle);
    }

    /// Creates a shared receive queue.
    pub fn create_srq(&mut self, spec: &SrqSpec<'_, u32>) -> Result<u32> {
        let queue = ReceiveQueue::new(spec.size)?;
        let xrc = spec.xrc.map(|(domain, cq)| (domain, *cq));
        Ok(self.shared.srqs.insert(SharedQueue { queue, pd: spec.pd, xrc, limit: 0 }) as u32)
    }

    /// Asks for one event when a message leaves fewer than `limit` receives.
    pub fn set_srq_limit(&mut self, srq: u32, limit: u32) -> Result<()> {
        let srq = &mut self.shared.srqs[srq as usize];
        Error::check_limit("SRQ limit", limit.into(), srq.queue.size.depth.into())?;
        srq.limit = limit;
        Ok(())
    }

    /// Destroys a shared receive queue that no queue pair was created with.
    pub fn destroy_srq(&mut self, srq: u32) {
        if self.shared.srqs.remove(srq as usize).xrc.is_some() {
            self.qps.iter_mut().for_each(|(_, qp)| qp.receives.forget_srq(srq));
        }
    }

    /// Creates a queue pair and returns its handle.
    pub fn create_qp(&mut self, spec: &QpSpec<'_, u32, u32>) -> Result<u32> {
        Error::check_limit("queue pair", self.qps.len() as u64 + 1, limits::QUEUE_PAIRS.into())?;
        let index = self.qps.vacant_key();
        let handle = FIRST_QP_NUMBER + index as u32;
        let qp = match (spec.transport, self.management_qp) {
            (Transport::Management, Some(_)) => {
                return Err(Error::Invalid("the port has a QP1 already"));
            }
            (Transport::Management, None) => {
                let qp = Qp::new(
                    MANAGEMENT_QP_NUMBER,
                    &QpSpec { transport: Transport::Ud, ..*spec },
                    &self.shared,
                )?;
                self.management_qp = Some(handle);
                qp
            }
            _ => Qp::new(handle + self.number_offset, spec, &self.shared)?,
        };
        self.schedule.make_room_for(index);
        self.qps.insert(qp);
        Ok(handle)
    }

    /// The number by which packets name a queue pair.
    pub fn qp_number(&self, qp: u32) -> u32 {
        if self.management_qp == Some(qp) { MANAGEMENT_QP_NUMBER } else { qp + self.number_offset }
    }

    /// Destroys a queue pair that no flow uses.
    pub fn destroy_qp(&mut self, qp: u32) {
        self.management_qp.take_if(|handle| *handle == qp);
        self.qps.remove(qp_index(qp)).reset(&mut self.shared);
    }

    /// A queue pair's state.
    pub fn qp_state(&self, qp: u32) -> QpState {
        self.qps[qp_index(qp)].state
    }

    /// The sequence number of the next request that a connected queue pair will execute.
    pub fn expected_psn(&self, qp: u32) -> Psn {
        self.qps[qp_index(qp)].expected_psn()
    }

    /// The sequence number of a queue pair's next new packet.
    pub fn next_psn(&self, qp: u32) -> Psn {
        self.qps[qp_index(qp)].next_psn()
    }

    /// Moves a QP to another state. If the transition names a peer, `next_hop` is the MAC address
    /// of the first hop towards it.
    pub fn modify_qp(&mut self, qp: u32, transition: &Transition, next_hop: Mac) -> Result<()> {
        self.qps[qp_index(qp)].modify(transition, next_hop, &mut self.shared)
    }

    /// Steers frames to raw-packet queue pairs.
    pub fn create_flow(&mut self, qps: Vec<u32>, rule: &FlowRule) -> Result<u32> {
        if qps.iter().any(|&qp| self.qps[qp_index(qp)].transport != Transport::RawPacket) {
            return Err(Error::Invalid("only raw-packet queue pairs take flows"));
        }
        self.flows.create(qps, rule)
    }

    /// Destroys a flow.
    pub fn destroy_flow(&mut self, flow: u32) {
        self.flows.destroy(flow);
    }
}
