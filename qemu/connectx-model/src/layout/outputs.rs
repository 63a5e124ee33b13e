//! The outputs of commands, after the status and the syndrome.

layouts! {
    query_issi_out 0x380 { current_issi 0x50 16, supported_issi_dw0 0x360 32 }
    query_pages_out 0x80 { num_pages 0x60 32 }
    manage_pages_out 0x80 { output_num_entries 0x40 32, pas 0x80 0 }
    query_hca_cap_out 0x8080 { capability 0x80 0x8000 }
    query_adapter_out 0x880 { query_adapter_struct 0x80 0x800 }
    access_register_out 0x80 { register_data 0x80 0 }
    alloc_uar_out 0x80 { uar 0x48 24 }
    alloc_pd_out 0x80 { pd 0x48 24 }
    alloc_xrcd_out 0x80 { xrcd 0x48 24 }
    alloc_transport_domain_out 0x80 { transport_domain 0x48 24 }
    alloc_q_counter_out 0x80 { counter_set_id 0x58 8 }
    query_q_counter_out 0x800 {
        out_of_sequence 0x1c0 32, duplicate_request 0x200 32, rnr_nak_retry_err 0x240 32,
        local_ack_timeout_err 0x300 32
    }
    query_special_contexts_out 0x100 { dump_fill_mkey 0x40 32 }
    query_cong_status_out 0x80 { enable 0x60 1 }
    query_cong_statistics_out 0x880 {}
    query_vport_counter_out 0x1080 {
        received_ib_unicast 0x180 0x80, transmitted_ib_unicast 0x200 0x80,
        received_ib_multicast 0x280 0x80, transmitted_ib_multicast 0x300 0x80,
        received_eth_broadcast 0x380 0x80, transmitted_eth_broadcast 0x400 0x80,
        received_eth_unicast 0x480 0x80, transmitted_eth_unicast 0x500 0x80,
        received_eth_multicast 0x580 0x80, transmitted_eth_multicast 0x600 0x80
    }
    traffic_counter 0x80 { packets 0x0 64, octets 0x40 64 }
    create_eq_out 0x80 { eq_number 0x58 8 }
    create_cq_out 0x80 { cqn 0x48 24 }
    create_mkey_out 0x80 { mkey_index 0x48 24 }
    create_qp_out 0x80 { qpn 0x48 24 }
    query_qp_out 0x880 { qpc 0xc0 0x740 }
    create_dct_out 0x80 { dctn 0x48 24 }
    query_dct_out 0x400 { dct_context_entry 0x80 0x200 }
    create_rmp_out 0x80 { rmpn 0x48 24 }
    query_rmp_out 0x880 { rmp_context 0x100 0x780 }
    create_xrc_srq_out 0x80 { xrc_srqn 0x48 24 }
    query_vport_state_out 0x80 { admin_state 0x78 4, state 0x7c 4 }
    query_nic_vport_context_out 0x880 { nic_vport_context 0x80 0x800 }
    query_hca_vport_context_out 0x1080 { hca_vport_context 0x80 0x1000 }
    query_hca_vport_gid_out 0x80 { gids_num 0x60 16, gid 0x80 0 }
    query_hca_vport_pkey_out 0x80 { pkey 0x80 0 }
    mad_ifc_out 0x880 { response_mad_packet 0x80 0x800 }
    create_tis_out 0x80 { tisn 0x48 24 }
    create_sq_out 0x80 { sqn 0x48 24 }
    query_sq_out 0x880 { sq_context 0x100 0x780 }
    create_rq_out 0x80 { rqn 0x48 24 }
    query_rq_out 0x880 { rq_context 0x100 0x780 }
    create_rqt_out 0x80 { rqtn 0x48 24 }
    create_tir_out 0x80 { tirn 0x48 24 }
    create_flow_table_out 0x80 { table_id 0x48 24 }
    create_flow_group_out 0x80 { group_id 0x48 24 }
}
