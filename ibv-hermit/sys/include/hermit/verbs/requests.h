/* Work requests and flow rules. */
#ifndef HERMIT_VERBS_REQUESTS_H
#define HERMIT_VERBS_REQUESTS_H

#include <hermit/verbs/device.h>

/* A rule in force. */
struct ibv_flow {
    uint32_t comp_mask;
    struct ibv_context *context;
    uint32_t handle;
};

/* The head of a rule. Its parts follow it in memory, each as long as its size. */
struct ibv_flow_attr {
    uint32_t comp_mask;
    enum ibv_flow_attr_type type;
    uint16_t size, priority;
    uint8_t num_of_specs, port;
    uint32_t flags;
};

/* The fields of Ethernet that a rule can match. */
struct ibv_flow_eth_filter {
    uint8_t dst_mac[6];
    uint8_t src_mac[6];
    uint16_t ether_type, vlan_tag;
};

/* The part of a rule that matches Ethernet. */
struct ibv_flow_spec_eth {
    enum ibv_flow_spec_type type;
    uint16_t size;
    struct ibv_flow_eth_filter val;
    struct ibv_flow_eth_filter mask;
};

/* The fields of IPv4's addresses that a rule can match. */
struct ibv_flow_ipv4_filter {
    uint32_t src_ip, dst_ip;
};

/* The part of a rule that matches IPv4's addresses. */
struct ibv_flow_spec_ipv4 {
    enum ibv_flow_spec_type type;
    uint16_t size;
    struct ibv_flow_ipv4_filter val;
    struct ibv_flow_ipv4_filter mask;
};

/* The fields of IPv6 that a rule can match. */
struct ibv_flow_ipv6_filter {
    uint8_t src_ip[16];
    uint8_t dst_ip[16];
    uint32_t flow_label;
    uint8_t next_hdr, traffic_class, hop_limit;
};

/* The part of a rule that matches IPv6. */
struct ibv_flow_spec_ipv6 {
    enum ibv_flow_spec_type type;
    uint16_t size;
    struct ibv_flow_ipv6_filter val;
    struct ibv_flow_ipv6_filter mask;
};

/* The fields of TCP or UDP that a rule can match. */
struct ibv_flow_tcp_udp_filter {
    uint16_t dst_port, src_port;
};

/* The part of a rule that matches TCP or UDP. */
struct ibv_flow_spec_tcp_udp {
    enum ibv_flow_spec_type type;
    uint16_t size;
    struct ibv_flow_tcp_udp_filter val;
    struct ibv_flow_tcp_udp_filter mask;
};

/* A piece of a registered region. */
struct ibv_sge {
    uint64_t addr;
    uint32_t length, lkey;
};

/* A piece of inline data. */
struct ibv_data_buf {
    void *addr;
    size_t length;
};

/* A receive request, in a list. */
struct ibv_recv_wr {
    uint64_t wr_id;
    struct ibv_recv_wr *next;
    struct ibv_sge *sg_list;
    int num_sge;
};

/* A send request, in a list. */
struct ibv_send_wr {
    uint64_t wr_id;
    struct ibv_send_wr *next;
    struct ibv_sge *sg_list;
    int num_sge;
    enum ibv_wr_opcode opcode;
    unsigned int send_flags;
    union {
        __be32 imm_data;
        uint32_t invalidate_rkey;
    };
    union {
        struct {
            uint64_t remote_addr;
            uint32_t rkey;
        } rdma;
        struct {
            uint64_t remote_addr, compare_add, swap;
            uint32_t rkey;
        } atomic;
        struct {
            struct ibv_ah *ah;
            uint32_t remote_qpn, remote_qkey;
        } ud;
    } wr;
    union {
        struct {
            uint32_t remote_srqn;
        } xrc;
    } qp_type;
    union {
        struct {
            struct ibv_mw *mw;
            uint32_t rkey;
            struct ibv_mw_bind_info bind_info;
        } bind_mw;
        struct {
            void *hdr;
            uint16_t hdr_sz, mss;
        } tso;
    };
};

#endif
