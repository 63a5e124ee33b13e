//! The inputs of commands, after the opcode and its modifier.

layouts! {
    enable_hca_in 0x80 {}
    disable_hca_in 0x80 {}
    query_issi_in 0x80 {}
    set_issi_in 0x80 { current_issi 0x50 16 }
    query_pages_in 0x80 {}
    manage_pages_in 0x80 { input_num_entries 0x60 32, pas 0x80 0 }
    query_hca_cap_in 0x80 {}
    set_hca_cap_in 0x8080 { capability 0x80 0x8000 }
    init_hca_in 0x100 { sw_owner_id 0x80 0x80 }
    teardown_hca_in 0x80 { profile 0x50 16 }
    query_adapter_in 0x80 {}
    nop_in 0x80 {}
    access_register_in 0x80 { register_id 0x50 16, argument 0x60 32, register_data 0x80 0 }
    alloc_uar_in 0x80 {}
    dealloc_uar_in 0x80 { uar 0x48 24 }
    alloc_pd_in 0x80 {}
    dealloc_pd_in 0x80 { pd 0x48 24 }
    alloc_xrcd_in 0x80 {}
    dealloc_xrcd_in 0x80 { xrcd 0x48 24 }
    alloc_transport_domain_in 0x80 {}
    dealloc_transport_domain_in 0x80 { transport_domain 0x48 24 }
    alloc_q_counter_in 0x80 {}
    dealloc_q_counter_in 0x80 { counter_set_id 0x58 8 }
    query_q_counter_in 0x100 { clear 0xc0 1, counter_set_id 0xf8 8 }
    query_vport_counter_in 0x100 { port_num 0x4c 4, clear 0xc0 1 }
    create_eq_in 0x880 {
        eq_context_entry 0x80 0x200 => eqc, event_bitmask 0x2c0 0x100, pas 0x880 0
    }
    destroy_eq_in 0x80 { eq_number 0x58 8 }
    create_cq_in 0x880 { cq_context 0x80 0x200 => cqc, pas 0x880 0 }
    modify_cq_in 0x880 {
        cqn 0x48 24, modify_field_select_resize_field_select 0x60 32, cq_context 0x80 0x200 => cqc
    }
    destroy_cq_in 0x80 { cqn 0x48 24 }
    create_mkey_in 0x880 {
        memory_key_mkey_entry 0x80 0x200 => mkc, translations_octword_actual_size 0x300 32,
        klm_pas_mtt 0x880 0
    }
    destroy_mkey_in 0x80 { mkey_index 0x48 24 }
    create_qp_in 0x880 { qpc 0xc0 0x740 => qpc, pas 0x880 0 }
    rst2init_qp_in 0x880 { qpn 0x48 24, opt_param_mask 0x80 32, qpc 0xc0 0x740 => qpc }
    init2init_qp_in 0x880 { qpn 0x48 24, opt_param_mask 0x80 32, qpc 0xc0 0x740 => qpc }
    init2rtr_qp_in 0x880 { qpn 0x48 24, opt_param_mask 0x80 32, qpc 0xc0 0x740 => qpc }
    rtr2rts_qp_in 0x880 { qpn 0x48 24, opt_param_mask 0x80 32, qpc 0xc0 0x740 => qpc }
    rts2rts_qp_in 0x880 { qpn 0x48 24, opt_param_mask 0x80 32, qpc 0xc0 0x740 => qpc }
    qp_2err_in 0x80 { qpn 0x48 24 }
    qp_2rst_in 0x80 { qpn 0x48 24 }
    query_qp_in 0x80 { qpn 0x48 24 }
    destroy_qp_in 0x80 { qpn 0x48 24 }
    attach_to_mcg_in 0x100 { qpn 0x48 24, multicast_gid 0x80 0x80 }
    detach_from_mcg_in 0x100 { qpn 0x48 24, multicast_gid 0x80 0x80 }
    create_dct_in 0x400 { dct_context_entry 0x80 0x200 => dctc }
    drain_dct_in 0x80 { dctn 0x48 24 }
    query_dct_in 0x80 { dctn 0x48 24 }
    destroy_dct_in 0x80 { dctn 0x48 24 }
    create_rmp_in 0x880 { ctx 0x100 0x780 => rmpc }
    modify_rmp_in 0x880 { rmp_state 0x40 4, rmpn 0x48 24, bitmask 0x80 64, ctx 0x100 0x780 => rmpc }
    query_rmp_in 0x80 { rmpn 0x48 24 }
    destroy_rmp_in 0x80 { rmpn 0x48 24 }
    create_xrc_srq_in 0x880 { xrc_srq_context_entry 0x80 0x200 => xrc_srqc, pas 0x880 0 }
    arm_xrc_srq_in 0x80 { xrc_srqn 0x48 24, lwm 0x70 16 }
    destroy_xrc_srq_in 0x80 { xrc_srqn 0x48 24 }
    query_vport_state_in 0x80 {}
    modify_vport_state_in 0x80 { admin_state 0x78 4 }
    set_l2_table_entry_in 0x200 { table_index 0xa8 24, mac_address 0x100 64 }
    delete_l2_table_entry_in 0x200 { table_index 0xa8 24 }
    query_special_contexts_in 0x80 {}
    query_cong_status_in 0x80 { priority 0x58 4, cong_protocol 0x5c 4 }
    query_cong_statistics_in 0x80 { clear 0x40 1 }
    query_nic_vport_context_in 0x80 { allowed_list_type 0x65 3 }
    modify_nic_vport_context_in 0x1000 {
        field_select 0x60 32 => modify_nic_vport_field_select,
        nic_vport_context 0x800 0x800 => nic_vport_context
    }
    set_roce_address_in 0x180 {
        roce_address_index 0x40 16, vhca_port_num 0x5c 4,
        roce_address 0x80 0x100 => roce_addr_layout
    }
    query_hca_vport_context_in 0x80 { port_num 0x4c 4 }
    query_hca_vport_gid_in 0x80 { port_num 0x4c 4, gid_index 0x70 16 }
    query_hca_vport_pkey_in 0x80 { port_num 0x4c 4, pkey_index 0x70 16 }
    mad_ifc_in 0x880 { port 0x58 8, mad 0x80 0x800 }
    create_tis_in 0x600 { ctx 0x100 0x500 => tisc }
    modify_tis_in 0x600 { tisn 0x48 24, bitmask 0x80 64, ctx 0x100 0x500 => tisc }
    destroy_tis_in 0x80 { tisn 0x48 24 }
    create_sq_in 0x880 { ctx 0x100 0x780 => sqc }
    modify_sq_in 0x880 {
        sq_state 0x40 4, sqn 0x48 24, modify_bitmask 0x80 64, ctx 0x100 0x780 => sqc
    }
    query_sq_in 0x80 { sqn 0x48 24 }
    destroy_sq_in 0x80 { sqn 0x48 24 }
    set_pp_rate_limit_in 0x200 {
        rate_limit_index 0x50 16, ctx 0x80 0x180 => set_pp_rate_limit_context
    }
    create_rq_in 0x880 { ctx 0x100 0x780 => rqc }
    modify_rq_in 0x880 {
        rq_state 0x40 4, rqn 0x48 24, modify_bitmask 0x80 64, ctx 0x100 0x780 => rqc
    }
    query_rq_in 0x80 { rqn 0x48 24 }
    destroy_rq_in 0x80 { rqn 0x48 24 }
    create_rqt_in 0x880 { rqt_context 0x100 0x780 => rqtc }
    modify_rqt_in 0x880 { rqtn 0x48 24, bitmask 0x80 64, ctx 0x100 0x780 => rqtc }
    destroy_rqt_in 0x80 { rqtn 0x48 24 }
    create_tir_in 0x880 { ctx 0x100 0x780 => tirc }
    modify_tir_in 0x880 { tirn 0x48 24, bitmask 0x80 64, ctx 0x100 0x780 => tirc }
    destroy_tir_in 0x80 { tirn 0x48 24 }
    create_flow_table_in 0x200 {
        table_type 0x80 8, flow_table_context 0xc0 0x140 => flow_table_context
    }
    modify_flow_table_in 0x200 {
        modify_field_select 0x70 16, table_type 0x80 8, table_id 0xa8 24,
        flow_table_context 0xc0 0x140 => flow_table_context
    }
    set_flow_table_root_in 0x200 { table_type 0x80 8, table_id 0xa8 24 }
    destroy_flow_table_in 0x200 { table_type 0x80 8, table_id 0xa8 24 }
    create_flow_group_in 0x2000 {
        table_type 0x80 8, table_id 0xa8 24, start_flow_index 0xe0 32, end_flow_index 0x120 32,
        match_criteria_enable 0x1f8 8, match_criteria 0x200 0x1000 => fte_match_param
    }
    destroy_flow_group_in 0x200 { table_type 0x80 8, table_id 0xa8 24, group_id 0xc0 32 }
    set_fte_in 0x1a00 {
        table_type 0x80 8, table_id 0xa8 24, modify_enable_mask 0xd8 8, flow_index 0x100 32,
        flow_context 0x200 0x1800 => flow_context
    }
    delete_fte_in 0x200 { table_type 0x80 8, table_id 0xa8 24, flow_index 0x100 32 }
}
