//! What `QUERY_HCA_CAP` returns.

layouts! {
    cmd_hca_cap 0x800 {
        log_max_srq_sz 0x80 8, log_max_qp_sz 0x88 8, log_max_qp 0x9b 5, log_max_srq 0xab 5,
        log_max_cq_sz 0xc8 8, log_max_cq 0xdb 5, log_max_eq_sz 0xe0 8, log_max_mkey 0xea 6,
        log_max_eq 0xfc 4, log_max_mrw_sz 0x109 7, log_max_klm_list_size 0x11a 6,
        log_max_ra_req_dc 0x12a 6, log_max_ra_res_dc 0x13a 6, log_max_ra_req_qp 0x14a 6,
        log_max_ra_res_qp 0x15a 6, end_pad 0x160 1, gid_table_size 0x170 16, vport_counters 0x181 1,
        max_qp_cnt 0x186 10, pkey_table_size 0x190 16, ib_virt 0x1a2 1, nic_flow_table 0x1a6 1,
        local_ca_ack_delay 0x1ab 5, port_type 0x1b6 2, num_ports 0x1b8 8, log_max_msg 0x1c3 5,
        stat_rate_support 0x1e0 16, cqe_version 0x1fc 4, compact_address_vector 0x200 1,
        umr_modify_entity_size_disabled 0x207 1, cmdif_checksum 0x210 2, dct 0x21a 1, qos 0x21b 1,
        eth_net_offloads 0x21c 1, roce 0x21d 1, atomic 0x21e 1, cq_oi 0x220 1,
        cq_moderation 0x222 1, pg 0x227 1, block_lb_mc 0x228 1, xrc 0x23c 1, ud 0x23d 1, uc 0x23e 1, rc 0x23f 1,
        uar_sz 0x24a 6, log_pg_sz 0x258 8, bf 0x260 1, pad_tx_eth_packet 0x262 1,
        log_bf_reg_size 0x26b 5, max_wqe_sz_sq 0x290 16, max_wqe_sz_rq 0x2b0 16,
        max_wqe_sz_sq_dc 0x2d0 16, max_qp_mcg 0x2e7 25, log_max_mcg 0x318 8,
        log_max_transport_domain 0x323 5, log_max_pd 0x32b 5, log_max_xrcd 0x33b 5,
        log_max_rq 0x363 5, log_max_sq 0x36b 5, log_max_tir 0x373 5, log_max_tis 0x37b 5,
        basic_cyclic_rcv_wqe 0x380 1, log_max_rmp 0x383 5, log_max_rqt 0x38b 5,
        log_max_rqt_size 0x393 5, log_max_stride_sz_rq 0x3a3 5, log_min_stride_sz_rq 0x3ab 5,
        log_max_stride_sz_sq 0x3b3 5, log_min_stride_sz_sq 0x3bb 5, log_max_wq_sz 0x3db 5,
        log_max_vlan_list 0x3eb 5, log_max_current_mc_list 0x3f3 5, log_max_current_uc_list 0x3fb 5,
        log_max_l2_table 0x483 5, log_uar_page_sz 0x490 16, device_frequency_mhz 0x4c0 32,
        device_frequency_khz 0x4e0 32, uplink_follow 0xb1 1, relaxed_ordering_write 0xe8 1,
        relaxed_ordering_read 0xe9 1, dump_fill_mkey 0xf8 1, cc_query_allowed 0x161 1,
        qcam_reg 0x16f 1, out_of_seq_cnt 0x180 1, retransmission_q_counters 0x182 1,
        vport_group_manager 0x1a0 1, eswitch_manager 0x1a7 1, sctr_data_cqe 0x215 1, imaicl 0x231 1,
        roce_rw_supported 0x3a1 1, sq_ts_format 0x440 2, rq_ts_format 0x442 2,
        num_vhca_ports 0x610 8, sw_owner_id 0x61e 1
    }
    per_protocol_networking_offload_caps 0x800 {
        csum_cap 0x0 1, vlan_cap 0x1 1, self_lb_en_modifiable 0x8 1, max_lso_cap 0xb 5,
        wqe_inline_mode 0x12 2, rss_ind_tbl_cap 0x14 4
    }
    atomic_caps 0x800 {
        atomic_req_8B_endianness_mode 0x40 2, supported_atomic_req_8B_endianness_mode_1 0x46 1,
        atomic_operations 0x90 16, atomic_size_qp 0xb0 16, atomic_size_dc 0xd0 16
    }
    roce_cap 0x800 {
        sw_r_roce_src_udp_port 0x4 1, qp_ts_format 0x1e 2,
        l3_type 0x8c 4, roce_version 0x98 8, r_roce_dest_udp_port 0xb0 16,
        r_roce_max_src_udp_port 0xc0 16, r_roce_min_src_udp_port 0xd0 16,
        roce_address_table_size 0xf0 16
    }
    flow_table_fields_supported 0x80 {
        outer_dmac 0x0 1, outer_smac 0x1 1, outer_ether_type 0x2 1, outer_first_prio 0x4 1,
        outer_first_cfi 0x5 1, outer_first_vid 0x6 1, outer_sip 0xc 1, outer_dip 0xd 1,
        outer_frag 0xe 1, outer_ip_protocol 0xf 1, outer_ip_ecn 0x10 1, outer_ip_dscp 0x11 1,
        outer_udp_sport 0x12 1, outer_udp_dport 0x13 1, outer_tcp_sport 0x14 1,
        outer_tcp_dport 0x15 1, outer_tcp_flags 0x16 1
    }
    flow_table_prop_layout 0x200 {
        ft_support 0x0 1, flow_modify_en 0x3 1, modify_root 0x4 1, identified_miss_table_mode 0x5 1,
        flow_table_modify 0x6 1, log_max_ft_size 0x22 6, max_ft_level 0x38 8, log_max_ft_num 0x78 8,
        log_max_destination 0x98 8, log_max_flow 0xb8 8, ft_field_support 0x100 0x80,
        ft_field_bitmask_support 0x180 0x80
    }
    flow_table_nic_cap 0x8000 { flow_table_properties_nic_receive 0x200 0x200 }
    qos_cap 0x800 {
        packet_pacing 0x0 1, packet_pacing_burst_bound 0x5 1, packet_pacing_typical_size 0x6 1,
        packet_pacing_max_rate 0x40 32, packet_pacing_min_rate 0x60 32,
        packet_pacing_rate_table_size 0x90 16
    }
}
