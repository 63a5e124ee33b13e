//! Every command that the model has.

use crate::hca::Hca;
use crate::layout::{self, Layout};
use crate::refusal::Outcome;

/// What must have happened before a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    Enabled,
    BootPages,
    /// `INIT_HCA` has run.
    Running,
    /// `INIT_HCA` has run, and the port is of this kind.
    Ethernet,
    Infiniband,
}

pub struct Command {
    pub name: &'static str,
    pub opcode: u32,
    pub needs: Needs,
    pub input: &'static Layout,
    pub output: &'static Layout,
    pub last_op_mod: u32,
    pub run: fn(&mut Hca, &[u8], &mut [u8]) -> Outcome,
}

macro_rules! commands {
    ($($needs:ident {
        $($name:literal $opcode:literal $run:ident($input:ident $(, $op_mod:literal)?)
            $(-> $output:ident)?;)*
    })*) => {
        pub static COMMANDS: &[Command] = &[$($(Command {
            name: $name,
            opcode: $opcode,
            needs: Needs::$needs,
            input: layout::$input::LAYOUT,
            output: [$(layout::$output::LAYOUT,)? layout::segments::reply_header::LAYOUT][0],
            last_op_mod: [$($op_mod,)? 0][0],
            run: Hca::$run,
        },)*)*];
    };
}

// The name, the opcode, the handler, its input with the highest op_mod, and its output.
commands! {
    Nothing {
        "ENABLE_HCA" 0x104 enable_hca(enable_hca_in);
    }
    Enabled {
        "DISABLE_HCA" 0x105 disable_hca(disable_hca_in);
        "QUERY_ISSI" 0x10a query_issi(query_issi_in) -> query_issi_out;
        "SET_ISSI" 0x10b set_issi(set_issi_in);
        "QUERY_PAGES" 0x107 query_pages(query_pages_in, 3) -> query_pages_out;
        "MANAGE_PAGES" 0x108 manage_pages(manage_pages_in, 2) -> manage_pages_out;
        "NOP" 0x80d nop(nop_in);
    }
    BootPages {
        "QUERY_HCA_CAP" 0x100 query_hca_cap(query_hca_cap_in, 0xffff) -> query_hca_cap_out;
        "SET_HCA_CAP" 0x109 set_hca_cap(set_hca_cap_in, 0xffff);
        "QUERY_ADAPTER" 0x101 query_adapter(query_adapter_in) -> query_adapter_out;
        "ACCESS_REG" 0x805 access_register(access_register_in, 1) -> access_register_out;
        "INIT_HCA" 0x102 init_hca(init_hca_in);
    }
    Running {
        "TEARDOWN_HCA" 0x103 teardown_hca(teardown_hca_in);
        "ALLOC_UAR" 0x802 alloc_uar(alloc_uar_in) -> alloc_uar_out;
        "DEALLOC_UAR" 0x803 dealloc_uar(dealloc_uar_in);
        "ALLOC_PD" 0x800 alloc_pd(alloc_pd_in) -> alloc_pd_out;
        "DEALLOC_PD" 0x801 dealloc_pd(dealloc_pd_in);
        "ALLOC_XRCD" 0x80e alloc_xrcd(alloc_xrcd_in) -> alloc_xrcd_out;
        "DEALLOC_XRCD" 0x80f dealloc_xrcd(dealloc_xrcd_in);
        "ALLOC_TRANSPORT_DOMAIN" 0x816 alloc_td(alloc_transport_domain_in)
            -> alloc_transport_domain_out;
        "DEALLOC_TRANSPORT_DOMAIN" 0x817 dealloc_td(dealloc_transport_domain_in);
        "ALLOC_Q_COUNTER" 0x771 alloc_counter(alloc_q_counter_in) -> alloc_q_counter_out;
        "DEALLOC_Q_COUNTER" 0x772 dealloc_counter(dealloc_q_counter_in);
        "QUERY_Q_COUNTER" 0x773 query_counter(query_q_counter_in) -> query_q_counter_out;
        "QUERY_VPORT_COUNTER" 0x770 query_vport_counter(query_vport_counter_in)
            -> query_vport_counter_out;
        "QUERY_VPORT_STATE" 0x750 query_vport_state(query_vport_state_in) -> query_vport_state_out;
        "QUERY_NIC_VPORT_CONTEXT" 0x754 query_nic_vport(query_nic_vport_context_in)
            -> query_nic_vport_context_out;
        "QUERY_SPECIAL_CONTEXTS" 0x203 query_special_keys(query_special_contexts_in)
            -> query_special_contexts_out;
        "QUERY_HCA_VPORT_PKEY" 0x765 query_pkey(query_hca_vport_pkey_in)
            -> query_hca_vport_pkey_out;
        "CREATE_EQ" 0x301 create_eq(create_eq_in) -> create_eq_out;
        "DESTROY_EQ" 0x302 destroy_eq(destroy_eq_in);
        "CREATE_CQ" 0x400 create_cq(create_cq_in) -> create_cq_out;
        "DESTROY_CQ" 0x401 destroy_cq(destroy_cq_in);
        "MODIFY_CQ" 0x403 modify_cq(modify_cq_in, 1);
        "CREATE_MKEY" 0x200 create_mkey(create_mkey_in) -> create_mkey_out;
        "DESTROY_MKEY" 0x202 destroy_mkey(destroy_mkey_in);
        "CREATE_QP" 0x500 create_qp(create_qp_in) -> create_qp_out;
        "DESTROY_QP" 0x501 destroy_qp(destroy_qp_in);
        "RST2INIT_QP" 0x502 reset_to_init(rst2init_qp_in);
        "INIT2RTR_QP" 0x503 init_to_rtr(init2rtr_qp_in);
        "RTR2RTS_QP" 0x504 rtr_to_rts(rtr2rts_qp_in);
        "RTS2RTS_QP" 0x505 rts_to_rts(rts2rts_qp_in);
        "2ERR_QP" 0x507 move_to_error(qp_2err_in);
        "2RST_QP" 0x50a move_to_reset(qp_2rst_in);
        "QUERY_QP" 0x50b query_qp(query_qp_in) -> query_qp_out;
        "INIT2INIT_QP" 0x50e init_to_init(init2init_qp_in);
        "ATTACH_TO_MCG" 0x806 attach_to_group(attach_to_mcg_in);
        "DETACH_FROM_MCG" 0x807 detach_from_group(detach_from_mcg_in);
        "CREATE_DCT" 0x710 create_dct(create_dct_in) -> create_dct_out;
        "DESTROY_DCT" 0x711 destroy_dct(destroy_dct_in);
        "DRAIN_DCT" 0x712 drain_dct(drain_dct_in);
        "QUERY_DCT" 0x713 query_dct(query_dct_in) -> query_dct_out;
        "CREATE_RMP" 0x90c create_rmp(create_rmp_in) -> create_rmp_out;
        "MODIFY_RMP" 0x90d modify_rmp(modify_rmp_in);
        "DESTROY_RMP" 0x90e destroy_rmp(destroy_rmp_in);
        "QUERY_RMP" 0x90f query_rmp(query_rmp_in) -> query_rmp_out;
        "CREATE_XRC_SRQ" 0x705 create_xrc_srq(create_xrc_srq_in) -> create_xrc_srq_out;
        "DESTROY_XRC_SRQ" 0x706 destroy_xrc_srq(destroy_xrc_srq_in);
        "ARM_XRC_SRQ" 0x708 arm_xrc_srq(arm_xrc_srq_in, 1);
    }
    Infiniband {
        "QUERY_HCA_VPORT_CONTEXT" 0x762 query_hca_vport(query_hca_vport_context_in)
            -> query_hca_vport_context_out;
        "QUERY_HCA_VPORT_GID" 0x764 query_gid(query_hca_vport_gid_in) -> query_hca_vport_gid_out;
        "MAD_IFC" 0x50d answer_mad(mad_ifc_in, 3) -> mad_ifc_out;
    }
    Ethernet {
        "MODIFY_NIC_VPORT_CONTEXT" 0x755 modify_nic_vport(modify_nic_vport_context_in);
        "MODIFY_VPORT_STATE" 0x751 modify_vport_state(modify_vport_state_in, 2);
        "SET_L2_TABLE_ENTRY" 0x829 set_l2_entry(set_l2_table_entry_in);
        "DELETE_L2_TABLE_ENTRY" 0x82b delete_l2_entry(delete_l2_table_entry_in);
        "QUERY_CONG_STATUS" 0x822 query_ecn(query_cong_status_in) -> query_cong_status_out;
        "QUERY_CONG_STATISTICS" 0x826 nop(query_cong_statistics_in) -> query_cong_statistics_out;
        "SET_ROCE_ADDRESS" 0x761 set_roce_address(set_roce_address_in);
        "SET_PP_RATE_LIMIT" 0x780 set_rate_limit(set_pp_rate_limit_in);
        "CREATE_TIR" 0x900 create_tir(create_tir_in) -> create_tir_out;
        "MODIFY_TIR" 0x901 modify_tir(modify_tir_in);
        "DESTROY_TIR" 0x902 destroy_tir(destroy_tir_in);
        "CREATE_SQ" 0x904 create_sq(create_sq_in) -> create_sq_out;
        "MODIFY_SQ" 0x905 modify_sq(modify_sq_in);
        "DESTROY_SQ" 0x906 destroy_sq(destroy_sq_in);
        "QUERY_SQ" 0x907 query_sq(query_sq_in) -> query_sq_out;
        "CREATE_RQ" 0x908 create_rq(create_rq_in) -> create_rq_out;
        "MODIFY_RQ" 0x909 modify_rq(modify_rq_in);
        "DESTROY_RQ" 0x90a destroy_rq(destroy_rq_in);
        "QUERY_RQ" 0x90b query_rq(query_rq_in) -> query_rq_out;
        "CREATE_TIS" 0x912 create_tis(create_tis_in) -> create_tis_out;
        "MODIFY_TIS" 0x913 modify_tis(modify_tis_in);
        "DESTROY_TIS" 0x914 destroy_tis(destroy_tis_in);
        "CREATE_RQT" 0x916 create_rqt(create_rqt_in) -> create_rqt_out;
        "MODIFY_RQT" 0x917 modify_rqt(modify_rqt_in);
        "DESTROY_RQT" 0x918 destroy_rqt(destroy_rqt_in);
        "SET_FLOW_TABLE_ROOT" 0x92f set_root_table(set_flow_table_root_in);
        "CREATE_FLOW_TABLE" 0x930 create_table(create_flow_table_in) -> create_flow_table_out;
        "DESTROY_FLOW_TABLE" 0x931 destroy_table(destroy_flow_table_in);
        "CREATE_FLOW_GROUP" 0x933 create_group(create_flow_group_in) -> create_flow_group_out;
        "DESTROY_FLOW_GROUP" 0x934 destroy_group(destroy_flow_group_in);
        "SET_FLOW_TABLE_ENTRY" 0x936 set_entry(set_fte_in, 1);
        "DELETE_FLOW_TABLE_ENTRY" 0x938 delete_entry(delete_fte_in);
        "MODIFY_FLOW_TABLE" 0x93c modify_table(modify_flow_table_in);
    }
}
