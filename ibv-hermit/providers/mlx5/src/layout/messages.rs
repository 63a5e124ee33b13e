//! The commands' inputs and outputs: `name[bits] { field @ offset + width }`.

structures! {
    access_register_in[0x80] { register_id @ 0x50 + 16, register_data @ 0x80 + 0 }
    access_register_out[0x80] { register_data @ 0x80 + 0 }
    alloc_pd_out[0x80] { pd @ 0x48 + 24 }
    alloc_q_counter_out[0x80] { counter_set_id @ 0x58 + 8 }
    alloc_transport_domain_out[0x80] { transport_domain @ 0x48 + 24 }
    alloc_uar_out[0x80] { uar @ 0x48 + 24 }
    alloc_xrcd_out[0x80] { xrcd @ 0x48 + 24 }
    attach_to_mcg_in[0x100] { qpn @ 0x48 + 24, multicast_gid @ 0x80 + 128 }
    create_cq_in[0x880] { cq_context @ 0x80 + 512, pas @ 0x880 + 0 }
    create_cq_out[0x80] { cqn @ 0x48 + 24 }
    create_dct_in[0x400] { dct_context_entry @ 0x80 + 512 }
    create_dct_out[0x80] { dctn @ 0x48 + 24 }
    create_eq_in[0x880] {
        eq_context_entry @ 0x80 + 512, event_bitmask @ 0x2c0 + 256, pas @ 0x880 + 0
    }
    create_eq_out[0x80] { eq_number @ 0x58 + 8 }
    create_flow_group_in[0x2000] {
        table_id @ 0xa8 + 24, start_flow_index @ 0xe0 + 32, end_flow_index @ 0x120 + 32,
        match_criteria_enable @ 0x1f8 + 8, match_criteria @ 0x200 + 4096
    }
    create_flow_group_out[0x80] { group_id @ 0x48 + 24 }
    create_flow_table_in[0x200] { flow_table_context @ 0xc0 + 320 }
    create_flow_table_out[0x80] { table_id @ 0x48 + 24 }
    create_mkey_in[0x880] {
        memory_key_mkey_entry @ 0x80 + 512, translations_octword_actual_size @ 0x300 + 32,
        klm_pas_mtt @ 0x880 + 0
    }
    create_mkey_out[0x80] { mkey_index @ 0x48 + 24 }
    create_qp_in[0x880] { qpc @ 0xc0 + 1856, pas @ 0x880 + 0 }
    create_qp_out[0x80] { qpn @ 0x48 + 24 }
    create_rmp_in[0x880] { ctx @ 0x100 + 1920 }
    create_rmp_out[0x80] { rmpn @ 0x48 + 24 }
    modify_rmp_in[0x880] { rmp_state @ 0x40 + 4, rmpn @ 0x48 + 24, bitmask @ 0x80 + 64, ctx @ 0x100 + 1920 }
    arm_xrc_srq_in[0x80] { op_mod @ 0x30 + 16, xrc_srqn @ 0x48 + 24, lwm @ 0x70 + 16 }
    create_rq_in[0x880] { ctx @ 0x100 + 1920 }
    create_rq_out[0x80] { rqn @ 0x48 + 24 }
    create_rqt_in[0x880] { rqt_context @ 0x100 + 1920 }
    create_rqt_out[0x80] { rqtn @ 0x48 + 24 }
    create_sq_in[0x880] { ctx @ 0x100 + 1920 }
    create_sq_out[0x80] { sqn @ 0x48 + 24 }
    create_tir_in[0x880] { ctx @ 0x100 + 1920 }
    create_tir_out[0x80] { tirn @ 0x48 + 24 }
    create_tis_in[0x600] { ctx @ 0x100 + 1280 }
    create_tis_out[0x80] { tisn @ 0x48 + 24 }
    create_xrc_srq_in[0x880] { xrc_srq_context_entry @ 0x80 + 512, pas @ 0x880 + 0 }
    create_xrc_srq_out[0x80] { xrc_srqn @ 0x48 + 24 }
    dealloc_pd_in[0x80] { pd @ 0x48 + 24 }
    dealloc_q_counter_in[0x80] { counter_set_id @ 0x58 + 8 }
    dealloc_transport_domain_in[0x80] { transport_domain @ 0x48 + 24 }
    dealloc_uar_in[0x80] { uar @ 0x48 + 24 }
    dealloc_xrcd_in[0x80] { xrcd @ 0x48 + 24 }
    delete_fte_in[0x200] { table_id @ 0xa8 + 24, flow_index @ 0x100 + 32 }
    delete_l2_table_entry_in[0x200] { table_index @ 0xa8 + 24 }
    destroy_cq_in[0x80] { cqn @ 0x48 + 24 }
    destroy_dct_in[0x80] { dctn @ 0x48 + 24 }
    destroy_eq_in[0x80] { eq_number @ 0x58 + 8 }
    destroy_flow_group_in[0x200] { table_id @ 0xa8 + 24, group_id @ 0xc0 + 32 }
    destroy_flow_table_in[0x200] { table_id @ 0xa8 + 24 }
    destroy_mkey_in[0x80] { mkey_index @ 0x48 + 24 }
    destroy_qp_in[0x80] { qpn @ 0x48 + 24 }
    destroy_rmp_in[0x80] { rmpn @ 0x48 + 24 }
    destroy_rq_in[0x80] { rqn @ 0x48 + 24 }
    destroy_rqt_in[0x80] { rqtn @ 0x48 + 24 }
    destroy_sq_in[0x80] { sqn @ 0x48 + 24 }
    destroy_tir_in[0x80] { tirn @ 0x48 + 24 }
    destroy_tis_in[0x80] { tisn @ 0x48 + 24 }
    destroy_xrc_srq_in[0x80] { xrc_srqn @ 0x48 + 24 }
    detach_from_mcg_in[0x100] { qpn @ 0x48 + 24, multicast_gid @ 0x80 + 128 }
    drain_dct_in[0x80] { dctn @ 0x48 + 24 }
    init2init_qp_in[0x880] { qpn @ 0x48 + 24, opt_param_mask @ 0x80 + 32, qpc @ 0xc0 + 1856 }
    init2rtr_qp_in[0x880] { qpn @ 0x48 + 24, opt_param_mask @ 0x80 + 32, qpc @ 0xc0 + 1856 }
    init_hca_in[0x100] { sw_owner_id @ 0x80 + 128 }
    mad_ifc_in[0x880] { port @ 0x58 + 8, mad @ 0x80 + 2048 }
    mad_ifc_out[0x880] { response_mad_packet @ 0x80 + 2048 }
    manage_pages_in[0x80] { function_id @ 0x50 + 16, input_num_entries @ 0x60 + 32, pas @ 0x80 + 0 }
    manage_pages_out[0x80] { output_num_entries @ 0x40 + 32, pas @ 0x80 + 0 }
    modify_nic_vport_context_in[0x1000] {
        field_select @ 0x60 + 32, nic_vport_context @ 0x800 + 2048
    }
    modify_rq_in[0x880] { rq_state @ 0x40 + 4, rqn @ 0x48 + 24, ctx @ 0x100 + 1920 }
    modify_sq_in[0x880] {
        sq_state @ 0x40 + 4, sqn @ 0x48 + 24, modify_bitmask @ 0x80 + 64, ctx @ 0x100 + 1920
    }
    modify_vport_state_in[0x80] { admin_state @ 0x78 + 4 }
    nop_in[0x80] { opcode @ 0x0 + 16, op_mod @ 0x30 + 16 }
    nop_out[0x80] { status @ 0x0 + 8, syndrome @ 0x20 + 32 }
    qp_2err_in[0x80] { qpn @ 0x48 + 24 }
    qp_2rst_in[0x80] { qpn @ 0x48 + 24 }
    query_cong_statistics_out[0x880] {
        rp_cnp_ignored_high @ 0xc0 + 32, rp_cnp_handled_high @ 0x100 + 32,
        np_ecn_marked_roce_packets_high @ 0x2a0 + 32, np_cnp_sent_high @ 0x2e0 + 32
    }
    query_cong_status_in[0x80] { priority @ 0x58 + 4, cong_protocol @ 0x5c + 4 }
    query_cong_status_out[0x80] { enable @ 0x60 + 1 }
    query_hca_cap_out[0x8080] { capability @ 0x80 + 32768 }
    query_hca_vport_context_out[0x1080] { hca_vport_context @ 0x80 + 4096 }
    query_hca_vport_gid_in[0x80] { gid_index @ 0x70 + 16 }
    query_hca_vport_gid_out[0x80] { gid @ 0x80 + 0 }
    query_issi_out[0x380] { supported_issi_dw0 @ 0x360 + 32 }
    query_nic_vport_context_out[0x880] { nic_vport_context @ 0x80 + 2048 }
    query_pages_out[0x80] { function_id @ 0x50 + 16, num_pages @ 0x60 + 32 }
    query_q_counter_in[0x100] { counter_set_id @ 0xf8 + 8 }
    query_q_counter_out[0x800] {
        out_of_buffer @ 0x180 + 32, out_of_sequence @ 0x1c0 + 32, duplicate_request @ 0x200 + 32,
        rnr_nak_retry_err @ 0x240 + 32, packet_seq_err @ 0x280 + 32,
        local_ack_timeout_err @ 0x300 + 32, rx_write_requests @ 0x80 + 32, rx_read_requests @ 0xc0 + 32,
        rx_atomic_requests @ 0x100 + 32, implied_nak_seq_err @ 0x2c0 + 32,
        roce_adp_retrans @ 0x640 + 32
    }
    query_qp_in[0x80] { qpn @ 0x48 + 24 }
    query_qp_out[0x880] { qpc @ 0xc0 + 1856 }
    query_special_contexts_out[0x100] { dump_fill_mkey @ 0x40 + 32 }
    query_vport_counter_out[0x1080] {
        received_ib_unicast @ 0x180 + 128, transmitted_ib_unicast @ 0x200 + 128,
        received_ib_multicast @ 0x280 + 128, transmitted_ib_multicast @ 0x300 + 128,
        received_eth_unicast @ 0x480 + 128, transmitted_eth_unicast @ 0x500 + 128
    }
    query_vport_state_out[0x80] { state @ 0x7c + 4 }
    rst2init_qp_in[0x880] { qpn @ 0x48 + 24, qpc @ 0xc0 + 1856 }
    rtr2rts_qp_in[0x880] { qpn @ 0x48 + 24, qpc @ 0xc0 + 1856 }
    set_flow_table_root_in[0x200] { table_id @ 0xa8 + 24 }
    set_fte_in[0x1a00] {
        table_id @ 0xa8 + 24, flow_index @ 0x100 + 32, flow_context @ 0x200 + 6144
    }
    set_hca_cap_in[0x8080] { capability @ 0x80 + 32768 }
    set_issi_in[0x80] { current_issi @ 0x50 + 16 }
    set_l2_table_entry_in[0x200] { table_index @ 0xa8 + 24, mac_address @ 0x100 + 64 }
    set_pp_rate_limit_in[0x200] { rate_limit_index @ 0x50 + 16, ctx @ 0x80 + 384 }
    set_roce_address_in[0x180] {
        roce_address_index @ 0x40 + 16, vhca_port_num @ 0x5c + 4, roce_address @ 0x80 + 256
    }
}
