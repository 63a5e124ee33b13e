//! The contexts of objects, and the registers of the port.

layouts! {
    ads 0x160 {
        pkey_index 0x10 16, grh 0x28 1, mlid 0x29 7, rlid 0x30 16, ack_timeout 0x40 5,
        src_addr_index 0x48 8, stat_rate 0x54 4, hop_limit 0x58 8, tclass 0x64 8,
        flow_label 0x6c 20, rgid_rip 0x80 0x80, ecn 0x108 2, dscp 0x10a 6, udp_sport 0x110 16,
        eth_prio 0x121 3, sl 0x124 4, vhca_port_num 0x128 8, rmac_47_32 0x130 16, rmac_31_0 0x140 32
    }
    qpc 0x740 {
        state 0x0 4, st 0x8 8, pm_state 0x13 2, end_padding_mode 0x1c 2, block_lb_mc 0x21 1,
        latency_sensitive 0x23 1, pd 0x28 24, mtu 0x40 3, log_msg_max 0x43 5, log_rq_size 0x49 4,
        log_rq_stride 0x4d 3, no_sq 0x50 1, log_sq_size 0x51 4, ts_format 0x58 2, rlky 0x5b 1,
        counter_set_id 0x60 8, uar_page 0x68 24, user_index 0x88 24, log_page_size 0xa3 5,
        remote_qpn 0xa8 24, primary_address_path 0xc0 0x160 => ads, log_ack_req_freq 0x380 4,
        log_sra_max 0x388 3, retry_count 0x38d 3, rnr_retry 0x390 3, fre 0x394 1,
        next_send_psn 0x3c8 24, cqn_snd 0x3e8 24, log_rra_max 0x488 3, atomic_mode 0x48c 4,
        rre 0x490 1, rwe 0x491 1, rae 0x492 1, page_offset 0x494 6, min_rnr_nak 0x4a3 5,
        next_rcv_psn 0x4a8 24, xrcd 0x4c8 24, cqn_rcv 0x4e8 24, dbr_addr 0x500 64, q_key 0x540 32,
        rq_type 0x565 3, srqn_rmpn_xrqn 0x568 24, cs_res 0x638 8
    }
    dctc 0x200 {
        state 0x4 4, user_index 0x28 24, cqn 0x48 24, counter_set_id 0x60 8, atomic_mode 0x68 4,
        rre 0x6c 1, rwe 0x6d 1, rae 0x6e 1, min_rnr_nak 0x93 5, srqn_xrqn 0xa8 24, pd 0xc8 24,
        tclass 0xe0 8, flow_label 0xec 20, dc_access_key 0x100 64, mtu 0x145 3, port 0x148 8,
        pkey_index 0x150 16, my_addr_index 0x168 8, hop_limit 0x178 8, eth_prio 0x1b5 3
    }
    cqc 0x200 {
        cqe_sz 0x8 3, oi 0xe 1, cq_period_mode 0xf 2, page_offset 0x54 6, log_cq_size 0x63 5,
        uar_page 0x68 24, cq_period 0x84 12, cq_max_count 0x90 16, c_eqn_or_apu_element 0xa0 32,
        log_page_size 0xc3 5, dbr_addr 0x1c0 64
    }
    eqc 0x200 {
        oi 0xe 1, page_offset 0x54 6, log_eq_size 0x63 5, uar_page 0x68 24, intr 0xb4 12,
        log_page_size 0xc3 5
    }
    mkc 0x200 {
        free 0x1 1, umr_en 0x10 1, a 0x11 1, rw 0x12 1, rr 0x13 1, lw 0x14 1, lr 0x15 1,
        access_mode_1_0 0x16 2, qpn 0x20 24, mkey_7_0 0x38 8, length64 0x60 1, pd 0x68 24,
        start_addr 0x80 64, len 0xc0 64, translations_octword_size 0x1a0 32, log_page_size 0x1db 5,
        relaxed_ordering_write 0xd 1, relaxed_ordering_read 0x1d9 1, en_rinval 0x67 1
    }
    wq 0x600 {
        wq_type 0x0 4, end_padding_mode 0x5 2, page_offset 0x2b 5, lwm 0x30 16, pd 0x48 24,
        uar_page 0x68 24, dbr_addr 0x80 64, log_wq_stride 0x10c 4, log_wq_pg_sz 0x113 5,
        log_wq_sz 0x11b 5
    }
    rmpc 0x780 { state 0x8 4, basic_cyclic_rcv_wqe 0x20 1, wq 0x180 0x600 => wq }
    xrc_srqc 0x200 {
        log_xrc_srq_size 0x4 4, log_rq_stride 0x25 3, xrcd 0x28 24, page_offset 0x40 6, cqn 0x48 24,
        log_page_size 0x82 6, user_index 0x88 24, pd 0xc8 24, lwm 0xe0 16,
        db_record_addr_h 0x140 32, db_record_addr_l 0x160 30
    }
    sqc 0x780 {
        fre 0x2 1, flush_in_error_en 0x3 1, allow_multi_pkt_send_wqe 0x4 1,
        min_wqe_inline_mode 0x5 3, state 0x8 4, ts_format 0x1a 2, user_index 0x28 24, cqn 0x48 24,
        packet_pacing_rate_limit_index 0xf0 16, tis_lst_sz 0x100 16, tis_num_0 0x168 24,
        wq 0x180 0x600 => wq
    }
    rqc 0x780 {
        vsd 0x3 1, mem_rq_type 0x4 4, state 0x8 4, flush_in_error_en 0xd 1, ts_format 0x1a 2,
        user_index 0x28 24, cqn 0x48 24, counter_set_id 0x60 8, rmpn 0x88 24, wq 0x180 0x600 => wq
    }
    tisc 0x500 { prio 0xc 4, transport_domain 0x128 24 }
    rx_hash_field_select 0x20 { l3_prot_type 0x0 1, l4_prot_type 0x1 1, selected_fields 0x2 30 }
    tirc 0x780 {
        disp_type 0x20 4, inline_rqn 0xe8 24, rx_hash_symmetric 0x100 1, indirect_table 0x108 24,
        rx_hash_fn 0x120 4, self_lb_block 0x126 2, transport_domain 0x128 24,
        rx_hash_toeplitz_key 0x140 0x140,
        rx_hash_field_selector_outer 0x280 32 => rx_hash_field_select
    }
    rqtc 0x780 { rqt_max_size 0xb0 16, rqt_actual_size 0xd0 16 }
    flow_table_context 0x140 {
        table_miss_action 0x4 4, level 0x8 8, log_size 0x18 8, table_miss_id 0x28 24
    }
    fte_match_set_lyr_2_4 0x200 {
        smac_47_16 0x0 32, smac_15_0 0x20 16, ethertype 0x30 16, dmac_47_16 0x40 32,
        dmac_15_0 0x60 16, first_prio 0x70 3, first_cfi 0x73 1, first_vid 0x74 12,
        ip_protocol 0x80 8, ip_dscp 0x88 6, ip_ecn 0x8e 2, cvlan_tag 0x90 1, svlan_tag 0x91 1,
        frag 0x92 1, ip_version 0x93 4, tcp_flags 0x97 9, tcp_sport 0xa0 16, tcp_dport 0xb0 16,
        udp_sport 0xe0 16, udp_dport 0xf0 16, src_ipv4_src_ipv6 0x100 0x80,
        dst_ipv4_dst_ipv6 0x180 0x80
    }
    fte_match_param 0x1000 { outer_headers 0x0 0x200 => fte_match_set_lyr_2_4 }
    flow_context 0x1800 {
        group_id 0x20 32, flow_tag 0x48 24, action 0x70 16, destination_list_size 0x88 24,
        match_value 0x200 0x1000 => fte_match_param
    }
    dest_format_struct 0x40 { destination_type 0x0 8, destination_id 0x8 24 }
    set_pp_rate_limit_context 0x180 {
        rate_limit 0x0 32, burst_upper_bound 0x20 32, typical_packet_size 0x50 16
    }
    roce_addr_layout 0x100 {
        source_l3_address 0x0 0x80, vlan_valid 0x83 1, vlan_id 0x84 12, source_mac_47_32 0x90 16,
        source_mac_31_0 0xa0 32, roce_l3_type 0xd4 4, roce_version 0xd8 8
    }
    nic_vport_context 0x800 {
        min_wqe_inline_mode 0x5 3, disable_mc_local_lb 0x1d 1, disable_uc_local_lb 0x1e 1,
        roce_en 0x1f 1, mtu 0x130 16, system_image_guid 0x140 64, port_guid 0x180 64,
        node_guid 0x1c0 64, promisc_uc 0x780 1, promisc_mc 0x781 1, promisc_all 0x782 1,
        allowed_list_type 0x785 3, allowed_list_size 0x794 12, permanent_address 0x7a0 64
    }
    modify_nic_vport_field_select 0x20 {
        disable_uc_local_lb 0x14 1, disable_mc_local_lb 0x15 1, mtu 0x19 1, promisc 0x1b 1,
        permanent_address 0x1c 1, addresses_list 0x1d 1, roce_en 0x1e 1
    }
    hca_vport_context 0x1000 {
        has_smi 0x101 1, port_physical_state 0x110 4, port_state 0x118 4, vport_state 0x11c 4,
        system_image_guid 0x140 64, port_guid 0x180 64, node_guid 0x1c0 64, cap_mask1 0x200 32,
        lid 0x300 16, subnet_timeout 0x31b 5, sm_lid 0x320 16
    }
    query_adapter_param_block 0x800 {
        ieee_vendor_id 0xc8 24, vsd_vendor_id 0xf0 16, vsd_contd_psid 0x780 0x80
    }
    pmtu_reg 0x80 { local_port 0x8 8, max_mtu 0x20 16, admin_mtu 0x40 16, oper_mtu 0x60 16 }
    paos_reg 0x80 { local_port 0x8 8, admin_status 0x14 4, oper_status 0x1c 4, ase 0x20 1 }
    ptys_reg 0x200 {
        local_port 0x8 8, proto_mask 0x1d 3, eth_proto_capability 0x60 32,
        ib_link_width_capability 0x80 16, ib_proto_capability 0x90 16, eth_proto_admin 0xc0 32,
        eth_proto_oper 0x120 32, ib_link_width_oper 0x140 16, ib_proto_oper 0x150 16
    }
    pvlc_reg 0x80 { local_port 0x8 8, vl_hw_cap 0x3c 4, vl_admin 0x5c 4, vl_operational 0x7c 4 }
    qcam_reg 0x240 { qos_access_reg_cap_mask 0x40 0x80 }
    qpts_reg 0x40 { local_port 0x8 8, trust_state 0x3d 3 }
    qpdpm_reg 0x420 { local_port 0x8 8, dscp 0x20 0x400 }
    qpdpm_dscp_reg 0x10 { e 0x0 1, prio 0xc 4 }
    pfcc_reg 0x100 {
        local_port 0x8 8, prio_mask_tx 0x28 8, prio_mask_rx 0x38 8, pptx 0x40 1, pfctx 0x48 8,
        pprx 0x60 1, pfcrx 0x68 8
    }
    ppcnt_reg 0x800 { local_port 0x8 8, grp 0x1a 6, counter_set 0x40 0x7c0 }
    eth_802_3_cntrs_grp_data_layout 0x7c0 { a_pause_mac_ctrl_frames_received_low 0x460 32 }
    eth_2863_cntrs_grp_data_layout 0x7c0 { if_in_discards_low 0xa0 32 }
}
