//! Queries, lifetimes and the queue pair's state machine.

use std::mem::zeroed;
use std::ptr::null_mut;

use libc::{EBUSY, EINVAL, EOPNOTSUPP};
use rdma_sys::ibv_qp_attr_mask as Mask;
use rdma_sys::ibv_qp_state::*;
use rdma_sys::ibv_qp_type::*;
use rdma_sys::*;

use super::rig::*;
use super::{IS_OURS, errno};

pub unsafe fn queries(rig: &Rig) {
    let mut device = zeroed();
    let mut port = zeroed();
    let mut pkey = 0;
    assert_eq!(ibv_query_device(rig.context, &mut device), 0);
    assert_eq!(device.phys_port_cnt, 1);
    assert_eq!(device.node_guid, ibv_get_device_guid((*rig.context).device));
    assert_eq!(device.node_guid.to_ne_bytes()[3..5], [0xff, 0xfe]);
    assert_eq!(___ibv_query_port(rig.context, 1, &mut port), 0);
    assert_eq!(
        (port.state, port.active_mtu),
        (ibv_port_state::IBV_PORT_ACTIVE, ibv_mtu::IBV_MTU_1024)
    );
    assert_eq!((port.link_layer, port.phys_state, port.lid, port.flags), (2, 5, 0, 1));
    assert_eq!(___ibv_query_port(rig.context, 2, &mut zeroed()), EINVAL);
    assert_eq!(rig.gid.raw[10..12], [0xff; 2]);
    assert_eq!(ibv_query_gid(rig.context, 1, port.gid_tbl_len, &mut zeroed()), -1);
    assert_eq!((ibv_query_pkey(rig.context, 1, 0, &mut pkey), pkey), (0, 0xffff));

    refused(ibv_create_cq(rig.context, device.max_cqe + 1, null_mut(), null_mut(), 0), EINVAL);
    let vectors = (*rig.context).num_comp_vectors;
    refused(ibv_create_cq(rig.context, 1, null_mut(), null_mut(), vectors), EINVAL);
    let mut init = rig.init(IBV_QPT_RC);
    init.cap.max_send_sge = device.max_sge as u32 + 1;
    refused(ibv_create_qp(rig.pd, &mut init), EINVAL);
}

pub unsafe fn lifetimes(rig: &Rig) {
    assert_eq!(ibv_dealloc_pd(rig.pd), EBUSY);
    assert_eq!(ibv_destroy_comp_channel(rig.channel), EBUSY);
    let attr = ibv_srq_attr { max_wr: 8, max_sge: 1, srq_limit: 0 };
    let srq =
        made(ibv_create_srq(rig.pd, &mut ibv_srq_init_attr { srq_context: null_mut(), attr }));
    let mut queried = zeroed();
    assert!(ibv_query_srq(srq, &mut queried) == 0 && queried.max_wr >= 8);

    let init = &mut ibv_qp_init_attr { srq, sq_sig_all: 1, ..rig.init(IBV_QPT_RC) };
    let qps = rig.connect([(); 2].map(|()| made(ibv_create_qp(rig.pd, init))));
    assert_eq!((ibv_destroy_cq(rig.send_cq), ibv_destroy_srq(srq)), (EBUSY, EBUSY));
    assert_eq!(rig.receive(qps[1], 9, 0), 0);
    post(
        qps[0],
        &mut ibv_send_wr { send_flags: 0, ..request(ibv_wr_opcode::IBV_WR_SEND, &mut []) },
    );
    success(rig.send_cq, ibv_wc_opcode::IBV_WC_SEND);
    let wc = success(rig.recv_cq, ibv_wc_opcode::IBV_WC_RECV);
    assert_eq!((wc.wr_id, wc.byte_len, wc.qp_num), (9, 0, (*qps[1]).qp_num));
    destroy(qps);
    assert_eq!(ibv_destroy_srq(srq), 0);
}

pub unsafe fn transitions(rig: &Rig) {
    for transport in [IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD] {
        let qp = rig.qp(transport);
        let modify = |qp_state, mask: u32| {
            ibv_modify_qp(qp, &mut ibv_qp_attr { qp_state, ..rig.attr(qp) }, mask as i32)
        };
        assert_eq!(modify(IBV_QPS_RTR, mask(transport, IBV_QPS_RTR)), EINVAL);
        for state in [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS] {
            let needed = mask(transport, state);
            for bit in (1..21).map(|shift| 1 << shift).filter(|bit| needed & bit != 0) {
                assert_eq!(
                    modify(state, needed & !bit),
                    EINVAL,
                    "{transport} to {state} less {bit:#x}"
                );
            }
            let surplus =
                if state == IBV_QPS_RTS { Mask::IBV_QP_RQ_PSN } else { Mask::IBV_QP_SQ_PSN };
            assert_eq!(modify(state, needed | surplus.0), EINVAL);
            assert_eq!((modify(state, needed), (*qp).state), (0, state));
        }

        let mut attr = zeroed();
        let mut init = zeroed();
        assert_eq!(ibv_query_qp(qp, &mut attr, (1 << 21) - 1, &mut init), 0);
        assert_eq!((attr.qp_state, attr.sq_psn, attr.port_num), (IBV_QPS_RTS, 5, 1));
        assert_eq!((init.qp_type, init.send_cq), (transport, rig.send_cq));
        assert!(init.cap.max_send_wr >= 32 && init.cap.max_inline_data >= 64);
        if transport == IBV_QPT_RC {
            assert_eq!((attr.dest_qp_num, attr.timeout, attr.retry_cnt), ((*qp).qp_num, 18, 6));
            assert_eq!(attr.ah_attr.grh.dgid.raw, rig.gid.raw);
        }

        assert_eq!(rig.receive(qp, 3, 0), 0);
        assert_eq!(modify(IBV_QPS_ERR, Mask::IBV_QP_STATE.0), 0);
        let wc = completion(rig.recv_cq);
        assert_eq!((wc.wr_id, wc.status), (3, ibv_wc_status::IBV_WC_WR_FLUSH_ERR));
        assert_eq!(modify(IBV_QPS_RESET, Mask::IBV_QP_STATE.0), 0);
        assert_eq!(modify(IBV_QPS_INIT, mask(transport, IBV_QPS_INIT)), 0);
        destroy([qp]);
    }
}

pub unsafe fn lacking_features(rig: &Rig) {
    assert!(ibv_alloc_dm(rig.context, &mut zeroed()).is_none());
    assert_eq!(errno(), EOPNOTSUPP);
    if IS_OURS {
        let qps = rig.pair(IBV_QPT_RC);
        let modify = |mut attr, mask: Mask| ibv_modify_qp(qps[0], &mut attr, mask.0 as i32);
        let attr = || rig.attr(qps[1]);
        assert_eq!(
            modify(ibv_qp_attr { qp_state: IBV_QPS_SQD, ..attr() }, Mask::IBV_QP_STATE),
            EOPNOTSUPP
        );
        assert_eq!(modify(attr(), Mask::IBV_QP_ACCESS_FLAGS), 0);
        assert_eq!(
            modify(ibv_qp_attr { qp_access_flags: 0, ..attr() }, Mask::IBV_QP_ACCESS_FLAGS),
            EOPNOTSUPP
        );
        assert_eq!(
            (ibv_resize_cq(rig.send_cq, 64), ibv_resize_cq(rig.send_cq, 65)),
            (0, EOPNOTSUPP)
        );
        let on_demand = ibv_access_flags::IBV_ACCESS_ON_DEMAND.0 as i32;
        refused(ibv_reg_mr(rig.pd, rig.memory.cast(), LEN, on_demand), EOPNOTSUPP);
        destroy(qps);
    }
}
