/* Devices, addresses and memory. */
#ifndef HERMIT_VERBS_DEVICE_H
#define HERMIT_VERBS_DEVICE_H

#include <hermit/verbs/base.h>
#include <hermit/verbs/constants.h>

/* A port's global address. On RoCEv2 it is an IP address. */
union ibv_gid {
    uint8_t raw[16];
    struct {
        __be64 subnet_prefix, interface_id;
    } global;
};

/* A row of a port's GID table. */
struct ibv_gid_entry {
    union ibv_gid gid;
    uint32_t gid_index, port_num, gid_type, ndev_ifindex;
};

/* The 40 bytes before a received datagram. On RoCEv2 over IPv4, the last 20 are the IP header. */
struct ibv_grh {
    __be32 version_tclass_flow;
    __be16 paylen;
    uint8_t next_hdr, hop_limit;
    union ibv_gid sgid;
    union ibv_gid dgid;
};

/* The network-layer part of a path. */
struct ibv_global_route {
    union ibv_gid dgid;
    uint32_t flow_label;
    uint8_t sgid_index, hop_limit, traffic_class;
};

/* A path to a peer. */
struct ibv_ah_attr {
    struct ibv_global_route grh;
    uint16_t dlid;
    uint8_t sl, src_path_bits, static_rate, is_global, port_num;
};

/* A path that datagrams can be sent on. */
struct ibv_ah {
    struct ibv_context *context;
    struct ibv_pd *pd;
    uint32_t handle;
};

/* The driver's data path. */
struct ibv_context_ops {
    int (*_compat_query_device)(struct ibv_context *, struct ibv_device_attr *);
    int (*_compat_query_port)(struct ibv_context *, uint8_t, struct _compat_ibv_port_attr *);
    void *(*_compat_alloc_pd)(void);
    void *(*_compat_dealloc_pd)(void);
    void *(*_compat_reg_mr)(void);
    void *(*_compat_rereg_mr)(void);
    void *(*_compat_dereg_mr)(void);
    struct ibv_mw *(*alloc_mw)(struct ibv_pd *, enum ibv_mw_type);
    int (*bind_mw)(struct ibv_qp *, struct ibv_mw *, struct ibv_mw_bind *);
    int (*dealloc_mw)(struct ibv_mw *);
    void *(*_compat_create_cq)(void);
    int (*poll_cq)(struct ibv_cq *, int, struct ibv_wc *);
    int (*req_notify_cq)(struct ibv_cq *, int);
    void *(*_compat_cq_event)(void);
    void *(*_compat_resize_cq)(void);
    void *(*_compat_destroy_cq)(void);
    void *(*_compat_create_srq)(void);
    void *(*_compat_modify_srq)(void);
    void *(*_compat_query_srq)(void);
    void *(*_compat_destroy_srq)(void);
    int (*post_srq_recv)(struct ibv_srq *, struct ibv_recv_wr *, struct ibv_recv_wr **);
    void *(*_compat_create_qp)(void);
    void *(*_compat_query_qp)(void);
    void *(*_compat_modify_qp)(void);
    void *(*_compat_destroy_qp)(void);
    int (*post_send)(struct ibv_qp *, struct ibv_send_wr *, struct ibv_send_wr **);
    int (*post_recv)(struct ibv_qp *, struct ibv_recv_wr *, struct ibv_recv_wr **);
    void *(*_compat_create_ah)(void);
    void *(*_compat_destroy_ah)(void);
    void *(*_compat_attach_mcast)(void);
    void *(*_compat_detach_mcast)(void);
    void *(*_compat_async_event)(void);
};

/* An open device. If abi_compat is all ones, it is the last field of a verbs_context. */
struct ibv_context {
    struct ibv_device *device;
    struct ibv_context_ops ops;
    int cmd_fd, async_fd, num_comp_vectors;
    hermit_mutex_t mutex;
    void *abi_compat;
};

/* A protection domain. */
struct ibv_pd {
    struct ibv_context *context;
    uint32_t handle;
};

/* An XRC domain. */
struct ibv_xrcd {
    struct ibv_context *context;
};

/* Which XRC domain to open. */
struct ibv_xrcd_init_attr {
    uint32_t comp_mask;
    int fd, oflags;
};

/* A registered region. */
struct ibv_mr {
    struct ibv_context *context;
    struct ibv_pd *pd;
    void *addr;
    size_t length;
    uint32_t handle, lkey, rkey;
};

/* The part of a region that a window shows. */
struct ibv_mw_bind_info {
    struct ibv_mr *mr;
    uint64_t addr, length;
    unsigned int mw_access_flags;
};

/* Unused. */
struct _ibv_device_ops {
    struct ibv_context *(*_dummy1)(struct ibv_device *, int);
    void (*_dummy2)(struct ibv_context *);
};

/* An entry of the device list. */
struct ibv_device {
    struct _ibv_device_ops _ops;
    enum ibv_node_type node_type;
    enum ibv_transport_type transport_type;
    char name[64];
    char dev_name[64];
    char dev_path[256];
    char ibdev_path[256];
};

/* A device's identity and limits. */
struct ibv_device_attr {
    char fw_ver[64];
    __be64 node_guid, sys_image_guid;
    uint64_t max_mr_size, page_size_cap;
    uint32_t vendor_id, vendor_part_id, hw_ver;
    int max_qp, max_qp_wr;
    unsigned int device_cap_flags;
    int max_sge, max_sge_rd, max_cq, max_cqe, max_mr, max_pd, max_qp_rd_atom, max_ee_rd_atom, max_res_rd_atom;
    int max_qp_init_rd_atom, max_ee_init_rd_atom;
    enum ibv_atomic_cap atomic_cap;
    int max_ee, max_rdd, max_mw, max_raw_ipv6_qp, max_raw_ethy_qp, max_mcast_grp, max_mcast_qp_attach;
    int max_total_mcast_qp_attach, max_ah, max_fmr, max_map_per_fmr, max_srq, max_srq_wr, max_srq_sge;
    uint16_t max_pkeys;
    uint8_t local_ca_ack_delay, phys_port_cnt;
};

/* The question of ibv_query_device_ex. */
struct ibv_query_device_ex_input {
    uint32_t comp_mask;
};

/* Support for on-demand paging. */
struct ibv_odp_caps {
    uint64_t general_caps;
    struct {
        uint32_t rc_odp_caps, uc_odp_caps, ud_odp_caps;
    } per_transport_caps;
};

/* Limits of TCP segmentation offload. */
struct ibv_tso_caps {
    uint32_t max_tso, supported_qpts;
};

/* Limits of receive-side scaling. */
struct ibv_rss_caps {
    uint32_t supported_qpts, max_rwq_indirection_tables, max_rwq_indirection_table_size;
    uint64_t rx_hash_fields_mask;
    uint8_t rx_hash_function;
};

/* The range of rate limits. */
struct ibv_packet_pacing_caps {
    uint32_t qp_rate_limit_min, qp_rate_limit_max, supported_qpts;
};

/* Limits of tag matching. */
struct ibv_tm_caps {
    uint32_t max_rndv_hdr_size, max_num_tags, flags, max_ops, max_sge;
};

/* Limits of completion event moderation. */
struct ibv_cq_moderation_caps {
    uint16_t max_cq_count, max_cq_period;
};

/* The ibv_pci_atomic_op_size of each operation. */
struct ibv_pci_atomic_caps {
    uint16_t fetch_add, swap, compare_swap;
};

/* ibv_device_attr and the later additions. */
struct ibv_device_attr_ex {
    struct ibv_device_attr orig_attr;
    uint32_t comp_mask;
    struct ibv_odp_caps odp_caps;
    uint64_t completion_timestamp_mask, hca_core_clock, device_cap_flags_ex;
    struct ibv_tso_caps tso_caps;
    struct ibv_rss_caps rss_caps;
    uint32_t max_wq_type_rq;
    struct ibv_packet_pacing_caps packet_pacing_caps;
    uint32_t raw_packet_caps;
    struct ibv_tm_caps tm_caps;
    struct ibv_cq_moderation_caps cq_mod_caps;
    uint64_t max_dm_size;
    struct ibv_pci_atomic_caps pci_atomic_caps;
    uint32_t xrc_odp_caps, phys_port_cnt_ex;
};

/* A port's state and limits. */
struct ibv_port_attr {
    enum ibv_port_state state;
    enum ibv_mtu max_mtu;
    enum ibv_mtu active_mtu;
    int gid_tbl_len;
    uint32_t port_cap_flags, max_msg_sz, bad_pkey_cntr, qkey_viol_cntr;
    uint16_t pkey_tbl_len, lid, sm_lid;
    uint8_t lmc, max_vl_num, sm_sl, subnet_timeout, init_type_reply, active_width, active_speed, phys_state;
    uint8_t link_layer, flags;
    uint16_t port_cap_flags2;
};

/* Something that happened outside any work request. */
struct ibv_async_event {
    union {
        struct ibv_cq *cq;
        struct ibv_qp *qp;
        struct ibv_srq *srq;
        struct ibv_wq *wq;
        int port_num;
    } element;
    enum ibv_event_type event_type;
};

#endif
