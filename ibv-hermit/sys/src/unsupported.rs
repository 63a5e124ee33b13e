//! The calls for features that this ABI lacks. Each fails as it does on Linux on a device without it.

use crate::errno::*;
use crate::*;

/// Defines calls that ignore their arguments, grouped by what they do instead. Each group says
/// its calling convention, and whether C can call it.
macro_rules! lacking {
    ($(#[$doc:meta] $abi:literal $is_exported:tt $body:block for { $($name:ident($($type:ty),*) $(-> $result:ty)?;)* })*) => {$($(
        #[$doc]
        #[cfg_attr(all(target_os = "hermit", $is_exported), unsafe(no_mangle))]
        pub unsafe extern $abi fn $name($(_: $type),*) $(-> $result)? $body
    )*)*};
}

lacking! {
    /// Not supported: returns `EOPNOTSUPP`.
    "C" true { UNSUPPORTED.set() } for {
        ibv_resolve_eth_l2_from_gid(*mut ibv_context, *mut ibv_ah_attr, *mut u8, *mut u16) -> c_int;
        ibv_set_ece(*mut ibv_qp, *mut ibv_ece) -> c_int;
        ibv_query_ece(*mut ibv_qp, *mut ibv_ece) -> c_int;
        ibv_post_wq_recv(*mut ibv_wq, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int;
        ibv_modify_wq(*mut ibv_wq, *mut ibv_wq_attr) -> c_int;
        ibv_destroy_wq(*mut ibv_wq) -> c_int;
        ibv_destroy_rwq_ind_table(*mut ibv_rwq_ind_table) -> c_int;
        ibv_modify_flow_action_esp(*mut ibv_flow_action, *mut ibv_flow_action_esp_attr) -> c_int;
        ibv_destroy_flow_action(*mut ibv_flow_action) -> c_int;
        ibv_advise_mr(*mut ibv_pd, ibv_advise_mr_advice, u32, *mut ibv_sge, u32) -> c_int;
        ibv_free_dm(*mut ibv_dm) -> c_int;
        ibv_memcpy_to_dm(*mut ibv_dm, u64, *const c_void, usize) -> c_int;
        ibv_memcpy_from_dm(*mut c_void, *mut ibv_dm, u64, usize) -> c_int;
        ibv_modify_cq(*mut ibv_cq, *mut ibv_modify_cq_attr) -> c_int;
        ibv_post_srq_ops(*mut ibv_srq, *mut ibv_ops_wr, *mut *mut ibv_ops_wr) -> c_int;
        ibv_dealloc_td(*mut ibv_td) -> c_int;
        ibv_modify_qp_rate_limit(*mut ibv_qp, *mut ibv_qp_rate_limit_attr) -> c_int;
        ibv_destroy_counters(*mut ibv_counters) -> c_int;
        ibv_attach_counters_point_flow(*mut ibv_counters, *mut ibv_counter_attach_attr, *mut ibv_flow) -> c_int;
        ibv_read_counters(*mut ibv_counters, *mut u64, u32, u32) -> c_int;
    }
    /// Not supported: returns -1, with `EOPNOTSUPP`.
    "C" true { or_minus_one(|| Err(UNSUPPORTED)) } for {
        rdma_notify(*mut rdma_cm_id, ibv_event_type) -> c_int;
        rdma_reject_ece(*mut rdma_cm_id, *const c_void, u8) -> c_int;
        rdma_set_local_ece(*mut rdma_cm_id, *mut ibv_ece) -> c_int;
        rdma_get_remote_ece(*mut rdma_cm_id, *mut ibv_ece) -> c_int;
    }
    /// Not supported: returns null, with `EOPNOTSUPP`.
    "C" true { or_null(|| Err(UNSUPPORTED)) } for {
        ibv_import_device(c_int) -> *mut ibv_context;
        ibv_import_pd(*mut ibv_context, u32) -> *mut ibv_pd;
        ibv_import_mr(*mut ibv_pd, u32) -> *mut ibv_mr;
        ibv_import_dm(*mut ibv_context, u32) -> *mut ibv_dm;
    }
    /// Not supported: returns `None`, with `EOPNOTSUPP`.
    "Rust" false { or_none(|| Err(UNSUPPORTED)) } for {
        ibv_create_flow_action_esp(*mut ibv_context, *mut ibv_flow_action_esp_attr) -> Option<*mut ibv_flow_action>;
        ibv_alloc_dm(*mut ibv_context, *mut ibv_alloc_dm_attr) -> Option<*mut ibv_dm>;
        ibv_alloc_null_mr(*mut ibv_pd) -> Option<*mut ibv_mr>;
        ibv_reg_dm_mr(*mut ibv_pd, *mut ibv_dm, u64, usize, u32) -> Option<*mut ibv_mr>;
        ibv_alloc_td(*mut ibv_context, *mut ibv_td_init_attr) -> Option<*mut ibv_td>;
        ibv_alloc_parent_domain(*mut ibv_context, *mut ibv_parent_domain_init_attr) -> Option<*mut ibv_pd>;
        ibv_open_qp(*mut ibv_context, *mut ibv_qp_open_attr) -> Option<*mut ibv_qp>;
        ibv_create_wq(*mut ibv_context, *mut ibv_wq_init_attr) -> Option<*mut ibv_wq>;
        ibv_create_rwq_ind_table(*mut ibv_context, *mut ibv_rwq_ind_table_init_attr) -> Option<*mut ibv_rwq_ind_table>;
        ibv_create_counters(*mut ibv_context, *mut ibv_counters_init_attr) -> Option<*mut ibv_counters>;
    }
    /// Does nothing, because the object or field that it acts on is not supported.
    "C" true { Default::default() } for {
        ibv_unimport_pd(*mut ibv_pd);
        ibv_unimport_mr(*mut ibv_mr);
        ibv_unimport_dm(*mut ibv_dm);
        ibv_wc_read_cvlan(*mut ibv_cq_ex) -> u16;
        ibv_wc_read_flow_tag(*mut ibv_cq_ex) -> u32;
        ibv_wc_read_tm_info(*mut ibv_cq_ex, *mut ibv_wc_tm_info);
    }
}

/// Not supported: [`ibv_wr_complete`] returns `EOPNOTSUPP`.
pub unsafe fn ibv_wr_send_tso(qp: *mut ibv_qp_ex, _hdr: *mut c_void, _hdr_sz: u16, _mss: u16) {
    build(qp, |_| Err(UNSUPPORTED));
}
