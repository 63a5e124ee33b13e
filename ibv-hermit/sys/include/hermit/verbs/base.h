/* The C library's types that show through, and the names of the structs that point to each other. */
#ifndef HERMIT_VERBS_BASE_H
#define HERMIT_VERBS_BASE_H

#include <stddef.h>
#include <stdint.h>

typedef unsigned short __u16;
typedef unsigned int __u32;
typedef unsigned long long __u64;

/* Integers in network byte order. */
typedef __u16 __be16;
typedef __u32 __be32;
typedef __u64 __be64;

/* Unused. They take the room that pthread's types do on x86-64 Linux. */
typedef struct { uint64_t unused[5]; } hermit_mutex_t;
typedef struct { uint64_t unused[6]; } hermit_cond_t;

struct _compat_ibv_port_attr; struct ibv_ah; struct ibv_ah_attr; struct ibv_async_event; struct ibv_comp_channel;
struct ibv_context; struct ibv_cq; struct ibv_cq_ex; struct ibv_cq_init_attr_ex; struct ibv_data_buf; struct ibv_device;
struct ibv_device_attr; struct ibv_device_attr_ex; struct ibv_flow; struct ibv_flow_attr; union ibv_gid;
struct ibv_gid_entry; struct ibv_grh; struct ibv_mr; struct ibv_mw; struct ibv_mw_bind; struct ibv_mw_bind_info;
struct ibv_pd; struct ibv_poll_cq_attr; struct ibv_port_attr; struct ibv_qp; struct ibv_qp_attr; struct ibv_qp_ex;
struct ibv_qp_init_attr; struct ibv_qp_init_attr_ex; struct ibv_query_device_ex_input; struct ibv_recv_wr;
struct ibv_rwq_ind_table; struct ibv_send_wr; struct ibv_sge; struct ibv_srq; struct ibv_srq_attr;
struct ibv_srq_init_attr; struct ibv_srq_init_attr_ex; struct ibv_wc; struct ibv_wc_tm_info; struct ibv_wq;
struct ibv_xrcd; struct ibv_xrcd_init_attr;

#endif
