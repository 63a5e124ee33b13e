//! One identifier of librdmacm, and its queue pair.

use std::ffi::c_int;

use ibv_hermit::cm::{Parameters, Remote};
use ibv_hermit::{Error, Mtu, Peer, QpState, QueuePair, Result, Retries, Transition};
use ibv_hermit_abi::*;

use crate::LinuxDevice;
use crate::library::{Cm, Object, check};
use crate::queue_pair::path;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Listening,
    Resolved,
    Requesting,
    Asked,
    Connected,
    Disconnecting,
    Over,
}

pub struct Connection {
    library: &'static Cm,
    pub id: Object<rdma_cm_id>,
    pub state: State,
    /// What the peer has said in its request or its reply.
    pub remote: Option<Remote>,
    /// An RC queue pair only: a UD one may serve others.
    pub qp: Option<QueuePair<LinuxDevice>>,
    timeout: u8,
    responder_resources: u8,
    initiator_depth: u8,
}

impl Connection {
    pub fn new(library: &'static Cm, id: Object<rdma_cm_id>, state: State) -> Self {
        Self {
            library,
            id,
            state,
            remote: None,
            qp: None,
            timeout: 0,
            responder_resources: 0,
            initiator_depth: 0,
        }
    }

    pub fn is_reliable(&self) -> bool {
        self.id.ps == rdma_port_space::RDMA_PS_TCP
    }

    pub fn route(&self) -> Option<&ibv_sa_path_rec> {
        // SAFETY: it is null, or the identifier's.
        unsafe { self.id.route.path_rec.as_ref() }
    }

    pub fn mtu(&self) -> Option<Mtu> {
        Mtu::from_code(self.route()?.mtu)
    }

    pub fn set_option(&self, name: c_int, mut value: u8) -> Result<()> {
        // SAFETY: the identifier lives, and these options are a byte.
        check("rdma_set_option", unsafe {
            (self.library.rdma_set_option)(self.id.raw(), RDMA_OPTION_ID, name, &mut value, 1)
        })
    }

    /// The limits are those on TCP and on UDP.
    pub fn private_len(&self, data: &[u8], limits: [u64; 2]) -> Result<u8> {
        let limit = limits[usize::from(!self.is_reliable())];
        Error::check_limit("private data length", data.len() as u64, limit)
            .map(|()| data.len() as u8)
    }

    /// Takes a queue pair in INIT, and returns the terms that offer it to the peer.
    pub fn adopt(
        &mut self,
        qp: &QueuePair<LinuxDevice>,
        parameters: &Parameters<'_>,
        private_limits: [u64; 2],
    ) -> Result<rdma_conn_param> {
        let private_data_len = self.private_len(parameters.private_data, private_limits)?;
        (self.timeout, self.responder_resources) =
            (parameters.retries.timeout, parameters.responder_resources);
        self.initiator_depth = parameters.initiator_depth;
        if !self.is_reliable() {
            qp.start_datagrams()?;
        } else if qp.state() == QpState::Init {
            self.set_option(RDMA_OPTION_ID_ACK_TIMEOUT, self.timeout)?;
            self.qp = Some(qp.clone());
        } else {
            return Err(Error::State { state: qp.state(), action: "be connected" });
        }
        Ok(rdma_conn_param {
            private_data: parameters.private_data.as_ptr().cast(),
            private_data_len,
            responder_resources: self.responder_resources,
            initiator_depth: self.outstanding_reads(),
            retry_count: parameters.retries.count,
            rnr_retry_count: parameters.retries.rnr_count,
            qp_num: qp.number(),
            ..Default::default()
        })
    }

    fn outstanding_reads(&self) -> u8 {
        self.initiator_depth
            .min(self.remote.as_ref().map_or(u8::MAX, |remote| remote.responder_resources))
    }

    fn attributes_for(&self, qp_state: ibv_qp_state::Type) -> Result<ibv_qp_attr> {
        let (mut found, mut mask) = (ibv_qp_attr { qp_state, ..Default::default() }, 0);
        // SAFETY: the identifier lives.
        check("rdma_init_qp_attr", unsafe {
            (self.library.rdma_init_qp_attr)(self.id.raw(), &mut found, &mut mask)
        })?;
        Ok(found)
    }

    /// Takes an RC queue pair from INIT to RTS, once both sides' terms are known.
    pub fn start(&self) -> Result<()> {
        let Some(qp) = &self.qp else { return Ok(()) };
        let receiving = self.attributes_for(ibv_qp_state::IBV_QPS_RTR)?;
        qp.modify(Transition::ReadyToReceive(Some(Peer {
            path: path(&receiving.ah_attr),
            mtu: Mtu::from_code(receiving.path_mtu as u8)
                .ok_or(Error::Unsupported("the peer's path MTU"))?,
            qp_number: receiving.dest_qp_num,
            psn: receiving.rq_psn,
            max_incoming_reads: self.responder_resources,
            min_rnr_timer: receiving.min_rnr_timer,
        })))?;
        let sending = self.attributes_for(ibv_qp_state::IBV_QPS_RTS)?;
        qp.modify(Transition::ReadyToSend {
            psn: sending.sq_psn,
            retries: Retries {
                timeout: self.timeout,
                count: sending.retry_cnt,
                rnr_count: sending.rnr_retry,
            },
            max_outstanding_reads: self.outstanding_reads(),
        })
    }

    /// Asks to end the connection, or answers the peer's wish to.
    pub fn say_goodbye(&self) {
        // SAFETY: the identifier lives.
        unsafe { (self.library.rdma_disconnect)(self.id.raw()) };
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: each of its events was acknowledged at once, so this does not wait.
        unsafe { (self.library.rdma_destroy_id)(self.id.raw()) };
    }
}
