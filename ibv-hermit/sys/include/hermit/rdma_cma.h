/* The calls of <rdma/rdma_cma.h> and <rdma/rdma_verbs.h> on Hermit. */
#ifndef HERMIT_RDMA_CMA_H
#define HERMIT_RDMA_CMA_H

#include <hermit/verbs/cm.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The contexts that identifiers use: one, with null after it. */
struct ibv_context **rdma_get_devices(int *num_devices);
/* Frees a list of contexts, which stay open. */
void rdma_free_devices(struct ibv_context **list);

/* Creates an event channel. */
struct rdma_event_channel *rdma_create_event_channel(void);
/* Destroys an event channel, whose identifiers must have gone first. */
void rdma_destroy_event_channel(struct rdma_event_channel *channel);
/* Waits for the channel's next event. */
int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event);
/* Frees an event. */
int rdma_ack_cm_event(struct rdma_cm_event *event);

/* Creates an identifier in the TCP or UDP port space. Without a channel it is synchronous. */
int rdma_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context, enum rdma_port_space ps);
/* Destroys an identifier and its unread events. A connected or waiting peer is told. */
int rdma_destroy_id(struct rdma_cm_id *id);
/* Moves an identifier to another channel, or with null makes it synchronous. */
int rdma_migrate_id(struct rdma_cm_id *id, struct rdma_event_channel *channel);
/* Sets the type of service or the ACK timeout. A port is free again at once and there is only IPv4, so the options for
 * reuse and for one address family have nothing to change. */
int rdma_set_option(struct rdma_cm_id *id, int level, int optname, void *optval, size_t optlen);

/* Binds an identifier to an IPv4 address and a port. Port 0 picks a free one. */
int rdma_bind_addr(struct rdma_cm_id *id, struct sockaddr *addr);
/* Finds the way to a peer. The call itself waits for ARP, up to 3 s whatever the timeout. */
int rdma_resolve_addr(struct rdma_cm_id *id, struct sockaddr *src_addr, struct sockaddr *dst_addr, int timeout_ms);
/* Fills in the route to a resolved address. On RoCE that takes no time. */
int rdma_resolve_route(struct rdma_cm_id *id, int timeout_ms);
/* The local port, in network byte order; 0 if there is none yet. */
__be16 rdma_get_src_port(struct rdma_cm_id *id);
/* The peer's port, in network byte order; 0 if there is none yet. */
__be16 rdma_get_dst_port(struct rdma_cm_id *id);
/* The local address. */
struct sockaddr *rdma_get_local_addr(struct rdma_cm_id *id);
/* The peer's address. */
struct sockaddr *rdma_get_peer_addr(struct rdma_cm_id *id);

/* Gives an identifier a queue pair that is ready for receives. What is null, the call supplies. */
int rdma_create_qp(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr);
/* As rdma_create_qp, with extended attributes. */
int rdma_create_qp_ex(struct rdma_cm_id *id, struct ibv_qp_init_attr_ex *qp_init_attr);
/* Destroys an identifier's queue pair and the completion queues that were made for it. */
void rdma_destroy_qp(struct rdma_cm_id *id);
/* Gives an identifier a shared receive queue, which its queue pair will use. */
int rdma_create_srq(struct rdma_cm_id *id, struct ibv_pd *pd, struct ibv_srq_init_attr *attr);
/* As rdma_create_srq, with extended attributes. */
int rdma_create_srq_ex(struct rdma_cm_id *id, struct ibv_srq_init_attr_ex *attr);
/* Destroys an identifier's shared receive queue. */
void rdma_destroy_srq(struct rdma_cm_id *id);

/* Takes connection requests, on a free port if the identifier is not bound. */
int rdma_listen(struct rdma_cm_id *id, int backlog);
/* Asks for a connection on a resolved route, or on UDP for the server's queue pair. */
int rdma_connect(struct rdma_cm_id *id, struct rdma_conn_param *conn_param);
/* Grants a request, with null on the requester's terms. */
int rdma_accept(struct rdma_cm_id *id, struct rdma_conn_param *conn_param);
/* Turns a request down. */
int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len);
/* Flushes the queue pair and ends the connection. Both sides call it. */
int rdma_disconnect(struct rdma_cm_id *id);

/* Turns a numeric IPv4 address and port into what the other calls take. Anything else gives EAI_NONAME or EAI_SERVICE:
 * there is no name service. */
int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
    struct rdma_addrinfo **res);
/* Frees an answer of rdma_getaddrinfo. */
void rdma_freeaddrinfo(struct rdma_addrinfo *res);
/* Creates a synchronous identifier: a passive one bound, any other with its route resolved and, if there are
 * attributes, with a queue pair. */
int rdma_create_ep(struct rdma_cm_id **id, struct rdma_addrinfo *res, struct ibv_pd *pd,
    struct ibv_qp_init_attr *qp_init_attr);
/* Waits for a synchronous listener's next request, whose event is left in the new identifier. */
int rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **id);
/* Destroys an identifier with its queues. */
void rdma_destroy_ep(struct rdma_cm_id *id);

/* Turns a returned error number into -1 and errno. */
int rdma_seterrno(int ret);
/* Registers memory for sends and receives. */
struct ibv_mr *rdma_reg_msgs(struct rdma_cm_id *id, void *addr, size_t length);
/* Registers memory that the peer may read. */
struct ibv_mr *rdma_reg_read(struct rdma_cm_id *id, void *addr, size_t length);
/* Registers memory that the peer may write. */
struct ibv_mr *rdma_reg_write(struct rdma_cm_id *id, void *addr, size_t length);
/* Ends a registration. */
int rdma_dereg_mr(struct ibv_mr *mr);
/* Posts a receive into several ranges. context comes back as the completion's wr_id. */
int rdma_post_recvv(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl, int nsge);
/* Posts a send from several ranges. */
int rdma_post_sendv(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl, int nsge, int flags);
/* Posts a read into several ranges. */
int rdma_post_readv(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl, int nsge, int flags,
    uint64_t remote_addr, uint32_t rkey);
/* Posts a write from several ranges. */
int rdma_post_writev(struct rdma_cm_id *id, void *context, struct ibv_sge *sgl, int nsge, int flags,
    uint64_t remote_addr, uint32_t rkey);
/* Posts a receive. */
int rdma_post_recv(struct rdma_cm_id *id, void *context, void *addr, size_t length, struct ibv_mr *mr);
/* Posts a send. */
int rdma_post_send(struct rdma_cm_id *id, void *context, void *addr, size_t length, struct ibv_mr *mr, int flags);
/* Posts a read. */
int rdma_post_read(struct rdma_cm_id *id, void *context, void *addr, size_t length, struct ibv_mr *mr, int flags,
    uint64_t remote_addr, uint32_t rkey);
/* Posts a write. */
int rdma_post_write(struct rdma_cm_id *id, void *context, void *addr, size_t length, struct ibv_mr *mr, int flags,
    uint64_t remote_addr, uint32_t rkey);
/* Posts a datagram. */
int rdma_post_ud_send(struct rdma_cm_id *id, void *context, void *addr, size_t length, struct ibv_mr *mr, int flags,
    struct ibv_ah *ah, uint32_t remote_qpn);
/* Waits for a completion on the identifier's own send queue, and returns 1. */
int rdma_get_send_comp(struct rdma_cm_id *id, struct ibv_wc *wc);
/* Waits for a completion on the identifier's own receive queue, and returns 1. */
int rdma_get_recv_comp(struct rdma_cm_id *id, struct ibv_wc *wc);

/* The name of a connection manager's event. */
const char *rdma_event_str(enum rdma_cm_event_type event);

/* Not supported: they return -1, with EOPNOTSUPP. */
int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context);
int rdma_leave_multicast(struct rdma_cm_id *id, struct sockaddr *addr);
int rdma_notify(struct rdma_cm_id *id, enum ibv_event_type event);

#ifdef __cplusplus
}
#endif

#endif
