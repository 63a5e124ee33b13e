//! Creates queue pairs and moves them between states.

use std::mem::MaybeUninit;
use std::ptr;

use ibv_hermit::provider::QpSpec;
use ibv_hermit::{Error, Gid, Path, QpState, RateLimit, Result, Transition, Transport};
use ibv_hermit_abi::*;

use crate::LinuxDevice;
use crate::extended::extended;
use crate::library::{Object, check};
use crate::requests::Queue;

type Mask = ibv_qp_attr_mask;

pub fn address_vector(path: &Path) -> ibv_ah_attr {
    ibv_ah_attr {
        grh: ibv_global_route {
            dgid: ibv_gid { raw: path.gid.0 },
            flow_label: path.flow_label,
            sgid_index: path.source_gid_index,
            hop_limit: path.hop_limit,
            traffic_class: path.traffic_class,
        },
        dlid: path.lid,
        sl: path.service_level,
        is_global: (path.gid != Gid::default()).into(),
        port_num: path.port,
        ..Default::default()
    }
}

pub fn path(vector: &ibv_ah_attr) -> Path {
    Path {
        // SAFETY: any bits are a GID.
        gid: Gid(unsafe { vector.grh.dgid.raw }),
        lid: vector.dlid,
        port: vector.port_num,
        source_gid_index: vector.grh.sgid_index,
        service_level: vector.sl,
        hop_limit: vector.grh.hop_limit,
        traffic_class: vector.grh.traffic_class,
        flow_label: vector.grh.flow_label,
    }
}

/// Linux demands exactly the attributes that the specification lists for the transport.
fn attributes(kind: ibv_qp_type::Type, transition: &Transition) -> Result<(ibv_qp_attr, Mask)> {
    use ibv_qp_state::*;
    use ibv_qp_type::*;
    let mut to = ibv_qp_attr::default();
    let mut mask = Mask::IBV_QP_STATE;
    let mut on = |kinds: &[Type], more| {
        if kinds.contains(&kind) {
            mask |= more;
        }
    };
    type Type = ibv_qp_type::Type;
    let connected = [IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV];
    match *transition {
        Transition::Reset => to.qp_state = IBV_QPS_RESET,
        Transition::Error => to.qp_state = IBV_QPS_ERR,
        Transition::Init { port, access, qkey } => {
            to.qp_state = IBV_QPS_INIT;
            to.port_num = port;
            to.qp_access_flags = access.bits();
            to.qkey = qkey;
            on(&[kind], Mask::IBV_QP_PORT);
            on(&[IBV_QPT_UD], Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_QKEY);
            on(&connected, Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_ACCESS_FLAGS);
        }
        Transition::ReadyToReceive(peer) if peer.is_some() != connected.contains(&kind) => {
            return Err(Error::Invalid(
                "the connected transports need a peer, and the others take none",
            ));
        }
        Transition::ReadyToReceive(None) => to.qp_state = IBV_QPS_RTR,
        Transition::ReadyToReceive(Some(peer)) => {
            to.qp_state = IBV_QPS_RTR;
            to.ah_attr = address_vector(&peer.path);
            to.path_mtu = peer.mtu.code().into();
            to.dest_qp_num = peer.qp_number;
            to.rq_psn = peer.psn;
            to.max_dest_rd_atomic = peer.max_incoming_reads;
            to.min_rnr_timer = peer.min_rnr_timer;
            on(
                &connected,
                Mask::IBV_QP_AV
                    | Mask::IBV_QP_PATH_MTU
                    | Mask::IBV_QP_DEST_QPN
                    | Mask::IBV_QP_RQ_PSN,
            );
            on(
                &[IBV_QPT_RC, IBV_QPT_XRC_RECV],
                Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER,
            );
        }
        Transition::ReadyToSend { psn, retries, max_outstanding_reads } => {
            to.qp_state = IBV_QPS_RTS;
            to.sq_psn = psn;
            to.max_rd_atomic = max_outstanding_reads;
            to.timeout = retries.timeout;
            to.retry_cnt = retries.count;
            to.rnr_retry = retries.rnr_count;
            on(&connected, Mask::IBV_QP_SQ_PSN);
            on(&[IBV_QPT_UD], Mask::IBV_QP_SQ_PSN);
            on(&[IBV_QPT_RC, IBV_QPT_XRC_SEND, IBV_QPT_XRC_RECV], Mask::IBV_QP_TIMEOUT);
            let requesting =
                Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY | Mask::IBV_QP_MAX_QP_RD_ATOMIC;
            on(&[IBV_QPT_RC, IBV_QPT_XRC_SEND], requesting);
        }
        _ => return Err(Error::Unsupported("this change of state")),
    }
    Ok((to, mask))
}

impl LinuxDevice {
    pub(crate) fn new_qp(
        &self,
        spec: &QpSpec<'_, Object<ibv_cq>, Queue<ibv_srq>>,
    ) -> Result<Queue<ibv_qp>> {
        use ibv_qp_type::*;
        let qp_type = match spec.transport {
            Transport::Rc => IBV_QPT_RC,
            Transport::Uc => IBV_QPT_UC,
            Transport::Ud => IBV_QPT_UD,
            Transport::XrcSend => IBV_QPT_XRC_SEND,
            Transport::XrcReceive => IBV_QPT_XRC_RECV,
            Transport::RawPacket => IBV_QPT_RAW_PACKET,
            _ => return Err(Error::Unsupported("this transport for programs")),
        };
        let is_xrc = matches!(qp_type, IBV_QPT_XRC_SEND | IBV_QPT_XRC_RECV);
        let receive = if spec.srq.is_some() || is_xrc { Default::default() } else { spec.receive };
        let cap = ibv_qp_cap {
            max_send_wr: spec.send.depth,
            max_recv_wr: receive.depth,
            max_send_sge: spec.send.max_sge,
            max_recv_sge: receive.max_sge,
            max_inline_data: spec.max_inline,
        };
        let pd = self.pds.get(spec.pd);
        let send_cq = spec.send_cq.raw();
        // SAFETY: the objects are this device's, and outlive the queue pair.
        unsafe {
            if !is_xrc {
                // Filled in place, so that its padding stays zero: rdma-core 33 copies it over
                // an `ibv_qp_init_attr_ex`, where the padding becomes `comp_mask`.
                let mut zeroed = MaybeUninit::<ibv_qp_init_attr>::zeroed();
                let init = zeroed.assume_init_mut();
                init.send_cq = send_cq;
                init.recv_cq = spec.receive_cq.raw();
                init.srq = spec.srq.map_or(ptr::null_mut(), |srq| srq.raw());
                init.cap = cap;
                init.qp_type = qp_type;
                let qp = (self.library.ibv_create_qp)(pd, init);
                return Ok(Queue::pair(Object::created("ibv_create_qp", qp)?, &init.cap));
            }
            let create = extended!(self, create_qp_ex, "XRC")?;
            let mut init = ibv_qp_init_attr_ex { qp_type, ..Default::default() };
            if qp_type == IBV_QPT_XRC_SEND {
                init.pd = pd;
                init.send_cq = send_cq;
                init.cap = cap;
                init.comp_mask = ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_PD.0;
            } else {
                let domain =
                    spec.xrc_domain.ok_or(Error::Invalid("an XRC receiver needs a domain"))?;
                init.xrcd = self.xrc_domains.get(domain);
                init.comp_mask = ibv_qp_init_attr_mask::IBV_QP_INIT_ATTR_XRCD.0;
            }
            let qp = create(self.context.raw(), &mut init);
            Ok(Queue::pair(Object::created("ibv_create_qp_ex", qp)?, &init.cap))
        }
    }

    pub(crate) fn query_qp(&self, qp: &Object<ibv_qp>, mask: Mask) -> Option<ibv_qp_attr> {
        let (mut found, mut unused) = Default::default();
        // SAFETY: the queue pair lives.
        let status =
            unsafe { (self.library.ibv_query_qp)(qp.raw(), &mut found, mask.0, &mut unused) };
        (status == 0).then_some(found)
    }

    pub(crate) fn query_state(&self, qp: &Object<ibv_qp>) -> QpState {
        let Some(found) = self.query_qp(qp, Mask::IBV_QP_STATE) else { return QpState::Error };
        match found.qp_state {
            ibv_qp_state::IBV_QPS_RESET => QpState::Reset,
            ibv_qp_state::IBV_QPS_INIT => QpState::Init,
            ibv_qp_state::IBV_QPS_RTR => QpState::ReadyToReceive,
            ibv_qp_state::IBV_QPS_RTS | ibv_qp_state::IBV_QPS_SQD => QpState::ReadyToSend,
            _ => QpState::Error,
        }
    }

    pub(crate) fn move_qp(&self, qp: &Object<ibv_qp>, transition: &Transition) -> Result<()> {
        self.query_state(qp).after(transition)?;
        let (mut to, mask) = attributes(qp.qp_type, transition)?;
        if let Some(RateLimit::Static(rate)) = self.rate_limits.get(qp) {
            to.ah_attr.static_rate = rate.code();
        }
        // SAFETY: the queue pair lives.
        let moved = check("ibv_modify_qp", unsafe {
            (self.library.ibv_modify_qp)(qp.raw(), &mut to, mask.0)
        });
        match transition {
            Transition::ReadyToReceive(Some(peer)) => {
                moved.map_err(|error| on_the_way_to(peer.path.gid, error))
            }
            Transition::ReadyToSend { .. } => moved.and_then(|()| self.start_pacing(qp)),
            Transition::Reset => moved.map(|()| self.rate_limits.set(qp, None)),
            _ => moved,
        }
    }
}

/// Translates the errors of address resolution, which the kernel does inside any call that takes a
/// path.
pub fn on_the_way_to(gid: Gid, error: Error) -> Error {
    match error {
        Error::System { errno: libc::ENETUNREACH | libc::ENODEV, .. } => Error::NoRoute(gid),
        Error::System { errno: libc::ETIMEDOUT | libc::EHOSTUNREACH, .. } => {
            Error::Unreachable(gid)
        }
        _ => error,
    }
}
