//! The structures inside commands: `name[bits] { field @ offset + width }`.

structures! {
    ads[0x160] {
        grh @ 0x28 + 1, rlid @ 0x30 + 16, ack_timeout @ 0x40 + 5, src_addr_index @ 0x48 + 8,
        stat_rate @ 0x54 + 4, hop_limit @ 0x58 + 8, tclass @ 0x64 + 8, flow_label @ 0x6c + 20,
        rgid_rip @ 0x80 + 128, dscp @ 0x10a + 6, udp_sport @ 0x110 + 16, eth_prio @ 0x121 + 3,
        sl @ 0x124 + 4, vhca_port_num @ 0x128 + 8, rmac_47_32 @ 0x130 + 16
    }
    atomic_caps[0x800] {
        atomic_req_8B_endianness_mode @ 0x40 + 2,
        supported_atomic_req_8B_endianness_mode_1 @ 0x46 + 1, atomic_operations @ 0x90 + 16,
        atomic_size_qp @ 0xb0 + 16, atomic_size_dc @ 0xd0 + 16
    }
    cmd_hca_cap[0x800] {
        log_max_srq_sz @ 0x80 + 8, log_max_qp_sz @ 0x88 + 8, log_max_qp @ 0x9b + 5,
        log_max_cq_sz @ 0xc8 + 8, log_max_mrw_sz @ 0x109 + 7, log_max_ra_req_qp @ 0x14a + 6,
        log_max_ra_res_qp @ 0x15a + 6, cache_line_128byte @ 0x164 + 1, vport_counters @ 0x181 + 1,
        max_qp_cnt @ 0x186 + 10, pkey_table_size @ 0x190 + 16, ib_virt @ 0x1a2 + 1,
        nic_flow_table @ 0x1a6 + 1, eswitch_manager @ 0x1a7 + 1, port_type @ 0x1b6 + 2,
        log_max_msg @ 0x1c3 + 5, cqe_version @ 0x1fc + 4, cmdif_checksum @ 0x210 + 2,
        eth_net_offloads @ 0x21c + 1, roce @ 0x21d + 1, atomic @ 0x21e + 1, xrc @ 0x23c + 1,
        ud @ 0x23d + 1, uc @ 0x23e + 1, rc @ 0x23f + 1, bf @ 0x260 + 1, log_bf_reg_size @ 0x26b + 5,
        max_wqe_sz_sq @ 0x290 + 16, max_wqe_sz_rq @ 0x2b0 + 16, log_max_rqt_size @ 0x393 + 5,
        roce_rw_supported @ 0x3a1 + 1, sq_ts_format @ 0x440 + 2, rq_ts_format @ 0x442 + 2,
        log_uar_page_sz @ 0x490 + 16, num_vhca_ports @ 0x610 + 8, sw_owner_id @ 0x61e + 1,
        log_max_ra_req_dc @ 0x12a + 6, stat_rate_support @ 0x1e0 + 16, dct @ 0x21a + 1,
        qos @ 0x21b + 1, max_wqe_sz_sq_dc @ 0x2d0 + 16, max_qp_mcg @ 0x2e7 + 25,
        log_max_srq @ 0xab + 5, log_max_cq @ 0xdb + 5, log_max_mkey @ 0xea + 6,
        log_max_mcg @ 0x318 + 8, log_max_pd @ 0x32b + 5,
        log_max_current_mc_list @ 0x3f3 + 5, uplink_follow @ 0xb1 + 1, log_max_l2_table @ 0x483 + 5,
        relaxed_ordering_write @ 0xe8 + 1, relaxed_ordering_read @ 0xe9 + 1,
        dump_fill_mkey @ 0xf8 + 1, cc_query_allowed @ 0x161 + 1, qcam_reg @ 0x16f + 1,
        sctr_data_cqe @ 0x215 + 1, imaicl @ 0x231 + 1,
        device_frequency_khz @ 0x4e0 + 32
    }
    cqc[0x200] {
        log_cq_size @ 0x63 + 5, uar_page @ 0x68 + 24, c_eqn_or_apu_element @ 0xa0 + 32,
        dbr_addr @ 0x1c0 + 64
    }
    dctc[0x200] {
        user_index @ 0x28 + 24, cqn @ 0x48 + 24, counter_set_id @ 0x60 + 8, atomic_mode @ 0x68 + 4,
        rre @ 0x6c + 1, rwe @ 0x6d + 1, rae @ 0x6e + 1, min_rnr_nak @ 0x93 + 5,
        srqn_xrqn @ 0xa8 + 24, pd @ 0xc8 + 24, tclass @ 0xe0 + 8, flow_label @ 0xec + 20,
        dc_access_key @ 0x100 + 64, mtu @ 0x145 + 3, port @ 0x148 + 8, my_addr_index @ 0x168 + 8,
        hop_limit @ 0x178 + 8, eth_prio @ 0x1b5 + 3
    }
    dest_format_struct[0x40] { destination_type @ 0x0 + 8, destination_id @ 0x8 + 24 }
    eqc[0x200] { log_eq_size @ 0x63 + 5, uar_page @ 0x68 + 24 }
    eth_2863_cntrs_grp_data_layout[0x7c0] {
        if_in_discards_high @ 0x80 + 32, if_out_discards_high @ 0x1c0 + 32
    }
    eth_802_3_cntrs_grp_data_layout[0x7c0] {
        a_frame_check_sequence_errors_high @ 0x80 + 32,
        a_pause_mac_ctrl_frames_received_high @ 0x440 + 32,
        a_pause_mac_ctrl_frames_transmitted_high @ 0x480 + 32
    }
    eth_per_prio_grp_data_layout[0x7c0] { rx_pause_high @ 0x280 + 32, tx_pause_high @ 0x300 + 32 }
    flow_context[0x1800] {
        group_id @ 0x20 + 32, action @ 0x70 + 16, destination_list_size @ 0x88 + 24,
        match_value @ 0x200 + 4096, destination @ 0x1800 + 0
    }
    flow_table_context[0x140] { log_size @ 0x18 + 8 }
    flow_table_nic_cap[0x8000] { flow_table_properties_nic_receive @ 0x200 + 512 }
    flow_table_prop_layout[0x200] { ft_support @ 0x0 + 1, log_max_ft_size @ 0x22 + 6 }
    fte_match_param[0x1000] { outer_headers @ 0x0 + 512 }
    fte_match_set_lyr_2_4[0x200] {
        smac_47_16 @ 0x0 + 32, ethertype @ 0x30 + 16, dmac_47_16 @ 0x40 + 32,
        ip_protocol @ 0x80 + 8, tcp_sport @ 0xa0 + 16, tcp_dport @ 0xb0 + 16, udp_sport @ 0xe0 + 16,
        udp_dport @ 0xf0 + 16, src_ipv4_src_ipv6 @ 0x100 + 128, dst_ipv4_dst_ipv6 @ 0x180 + 128
    }
    hca_vport_context[0x1000] {
        has_smi @ 0x101 + 1, grh_required @ 0x103 + 1, vport_state @ 0x11c + 4, lid @ 0x300 + 16,
        sm_lid @ 0x320 + 16, sm_sl @ 0x330 + 4
    }
    ib_port_cntrs_grp_data_layout[0x140] {
        symbol_error_counter @ 0x0 + 16, link_downed_counter @ 0x18 + 8, port_rcv_errors @ 0x20 + 16,
        port_xmit_discards @ 0x50 + 16, port_xmit_wait @ 0x120 + 32
    }
    mac_address_layout[0x40] { mac_addr_47_32 @ 0x10 + 16 }
    mkc[0x200] {
        a @ 0x11 + 1, rw @ 0x12 + 1, rr @ 0x13 + 1, lw @ 0x14 + 1, lr @ 0x15 + 1,
        access_mode_1_0 @ 0x16 + 2, qpn @ 0x20 + 24, mkey_7_0 @ 0x38 + 8, pd @ 0x68 + 24,
        start_addr @ 0x80 + 64, len @ 0xc0 + 64, translations_octword_size @ 0x1a0 + 32,
        log_page_size @ 0x1db + 5, relaxed_ordering_write @ 0xd + 1, relaxed_ordering_read @ 0x1d9 + 1, free @ 0x1 + 1,
        umr_en @ 0x10 + 1, en_rinval @ 0x67 + 1
    }
    modify_nic_vport_field_select[0x20] {
        mtu @ 0x19 + 1, promisc @ 0x1b + 1, addresses_list @ 0x1d + 1, roce_en @ 0x1e + 1
    }
    nic_vport_context[0x800] {
        min_wqe_inline_mode @ 0x5 + 3, roce_en @ 0x1f + 1, mtu @ 0x130 + 16, promisc_uc @ 0x780 + 1,
        promisc_mc @ 0x781 + 1, promisc_all @ 0x782 + 1, allowed_list_type @ 0x785 + 3,
        allowed_list_size @ 0x794 + 12, permanent_address @ 0x7a0 + 64,
        current_uc_mac_address @ 0x800 + 0
    }
    paos_reg[0x80] { local_port @ 0x8 + 8, admin_status @ 0x14 + 4, ase @ 0x20 + 1 }
    per_protocol_networking_offload_caps[0x800] { wqe_inline_mode @ 0x12 + 2 }
    pfcc_reg[0x100] {
        local_port @ 0x8 + 8, prio_mask_tx @ 0x28 + 8, prio_mask_rx @ 0x38 + 8, pptx @ 0x40 + 1,
        pfctx @ 0x48 + 8, pprx @ 0x60 + 1, pfcrx @ 0x68 + 8
    }
    pmtu_reg[0x80] {
        local_port @ 0x8 + 8, max_mtu @ 0x20 + 16, admin_mtu @ 0x40 + 16, oper_mtu @ 0x60 + 16
    }
    ppcnt_reg[0x800] {
        local_port @ 0x8 + 8, grp @ 0x1a + 6, prio_tc @ 0x3d + 3, counter_set @ 0x40 + 1984
    }
    ptys_reg[0x200] {
        local_port @ 0x8 + 8, proto_mask @ 0x1d + 3, ext_eth_proto_oper @ 0x100 + 32,
        eth_proto_oper @ 0x120 + 32, ib_link_width_oper @ 0x140 + 16, ib_proto_oper @ 0x150 + 16
    }
    qcam_reg[0x240] { qos_access_reg_cap_mask @ 0x40 + 128 }
    qos_cap[0x800] {
        packet_pacing @ 0x0 + 1, packet_pacing_burst_bound @ 0x5 + 1,
        packet_pacing_typical_size @ 0x6 + 1, packet_pacing_max_rate @ 0x40 + 32,
        packet_pacing_min_rate @ 0x60 + 32, packet_pacing_rate_table_size @ 0x90 + 16
    }
    qpc[0x740] {
        state @ 0x0 + 4, st @ 0x8 + 8, pm_state @ 0x13 + 2, pd @ 0x28 + 24, mtu @ 0x40 + 3,
        log_msg_max @ 0x43 + 5, log_rq_size @ 0x49 + 4, log_rq_stride @ 0x4d + 3, no_sq @ 0x50 + 1,
        log_sq_size @ 0x51 + 4, ts_format @ 0x58 + 2, counter_set_id @ 0x60 + 8,
        uar_page @ 0x68 + 24, user_index @ 0x88 + 24, remote_qpn @ 0xa8 + 24,
        primary_address_path @ 0xc0 + 352, log_ack_req_freq @ 0x380 + 4, log_sra_max @ 0x388 + 3,
        retry_count @ 0x38d + 3, rnr_retry @ 0x390 + 3, next_send_psn @ 0x3c8 + 24,
        cqn_snd @ 0x3e8 + 24, log_rra_max @ 0x488 + 3, atomic_mode @ 0x48c + 4, rre @ 0x490 + 1,
        rwe @ 0x491 + 1, rae @ 0x492 + 1, min_rnr_nak @ 0x4a3 + 5, next_rcv_psn @ 0x4a8 + 24,
        xrcd @ 0x4c8 + 24, cqn_rcv @ 0x4e8 + 24, dbr_addr @ 0x500 + 64, q_key @ 0x540 + 32,
        rq_type @ 0x565 + 3, srqn_rmpn_xrqn @ 0x568 + 24, cs_res @ 0x638 + 8
    }
    qpdpm_reg[0x420] { local_port @ 0x8 + 8, dscp @ 0x20 + 1024 }
    qpts_reg[0x40] { local_port @ 0x8 + 8, trust_state @ 0x3d + 3 }
    rmpc[0x780] { state @ 0x8 + 4, wq @ 0x180 + 1536 }
    roce_addr_layout[0x100] {
        source_l3_address @ 0x0 + 128, source_mac_47_32 @ 0x90 + 16, roce_l3_type @ 0xd4 + 4,
        roce_version @ 0xd8 + 8, vlan_valid @ 0x83 + 1, vlan_id @ 0x84 + 12
    }
    roce_cap[0x800] {
        sw_r_roce_src_udp_port @ 0x4 + 1, qp_ts_format @ 0x1e + 2, l3_type @ 0x8c + 4,
        roce_version @ 0x98 + 8, r_roce_min_src_udp_port @ 0xd0 + 16,
        roce_address_table_size @ 0xf0 + 16
    }
    rqc[0x780] {
        vsd @ 0x3 + 1, state @ 0x8 + 4, flush_in_error_en @ 0xd + 1, ts_format @ 0x1a + 2,
        user_index @ 0x28 + 24, cqn @ 0x48 + 24, wq @ 0x180 + 1536
    }
    rqtc[0x780] { rqt_max_size @ 0xb0 + 16, rqt_actual_size @ 0xd0 + 16, rq_num @ 0x780 + 0 }
    rx_hash_field_select[0x20] {
        l3_prot_type @ 0x0 + 1, l4_prot_type @ 0x1 + 1, selected_fields @ 0x2 + 30
    }
    set_pp_rate_limit_context[0x180] {
        rate_limit @ 0x0 + 32, burst_upper_bound @ 0x20 + 32, typical_packet_size @ 0x50 + 16
    }
    sqc[0x780] {
        flush_in_error_en @ 0x3 + 1, state @ 0x8 + 4, ts_format @ 0x1a + 2, user_index @ 0x28 + 24,
        cqn @ 0x48 + 24, packet_pacing_rate_limit_index @ 0xf0 + 16, tis_lst_sz @ 0x100 + 16,
        tis_num_0 @ 0x168 + 24, wq @ 0x180 + 1536
    }
    tirc[0x780] {
        disp_type @ 0x20 + 4, inline_rqn @ 0xe8 + 24, indirect_table @ 0x108 + 24,
        rx_hash_fn @ 0x120 + 4, transport_domain @ 0x128 + 24, rx_hash_toeplitz_key @ 0x140 + 320,
        rx_hash_field_selector_outer @ 0x280 + 32
    }
    tisc[0x500] { transport_domain @ 0x128 + 24 }
    traffic_counter[0x80] { packets @ 0x0 + 64, octets @ 0x40 + 64 }
    wq[0x600] {
        wq_type @ 0x0 + 4, pd @ 0x48 + 24, uar_page @ 0x68 + 24, dbr_addr @ 0x80 + 64,
        log_wq_stride @ 0x10c + 4, log_wq_sz @ 0x11b + 5, pas @ 0x600 + 0, lwm @ 0x30 + 16
    }
    xrc_srqc[0x200] {
        log_xrc_srq_size @ 0x4 + 4, log_rq_stride @ 0x25 + 3, xrcd @ 0x28 + 24, cqn @ 0x48 + 24,
        user_index @ 0x88 + 24, pd @ 0xc8 + 24, db_record_addr_h @ 0x140 + 32
    }
}
