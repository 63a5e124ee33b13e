/* Without an argument this is the server; with the server's address, the client.
 * The client writes a pattern to the server, which checks it and sends it back. */

#include <hermit/app.h>
#include <hermit/ibv.h>

enum { TCP_PORT = 18515, GID_INDEX = 1, LEN = 10000 };

/* What each side tells the other. Both are x86-64, so it travels as it is. */
struct keys {
    union ibv_gid gid;
    uint64_t address;
    uint32_t rkey, qp_num;
};

static uint8_t buffer[LEN];

#define CHECK(condition)                                                                  \
    do {                                                                                  \
        if (!(condition)) {                                                               \
            hermit_dprintf(2, "%s does not hold (errno %d)\n", #condition, hermit_errno()); \
            return 1;                                                                     \
        }                                                                                 \
    } while (0)

static uint8_t pattern(size_t index) { return (uint8_t)(index % 251 + 1); }

static int connect_qp(struct ibv_qp *qp, const struct keys *peer) {
    struct ibv_qp_attr attr = {
        .qp_state = IBV_QPS_INIT,
        .port_num = 1,
        .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
        .path_mtu = IBV_MTU_1024,
        .dest_qp_num = peer->qp_num,
        .ah_attr = {.is_global = 1, .port_num = 1,
                    .grh = {.dgid = peer->gid, .sgid_index = GID_INDEX, .hop_limit = 64}},
        .min_rnr_timer = 12,
        .timeout = 18,
        .retry_cnt = 7,
        .rnr_retry = 7,
    };
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS));
    attr.qp_state = IBV_QPS_RTR;
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                        IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
    attr.qp_state = IBV_QPS_RTS;
    CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                        IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC));
    return 0;
}

static int await(struct ibv_cq *cq, enum ibv_wc_opcode opcode) {
    struct ibv_wc wc;
    int found;
    while ((found = ibv_poll_cq(cq, 1, &wc)) == 0) {}
    CHECK(found == 1);
    if (wc.status != IBV_WC_SUCCESS) {
        hermit_dprintf(2, "%s\n", ibv_wc_status_str(wc.status));
        return 1;
    }
    CHECK(wc.opcode == opcode);
    return 0;
}

int main(int argc, char **argv) {
    const int is_client = argc > 1;
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices && devices[0]);
    struct ibv_context *context = ibv_open_device(devices[0]);
    CHECK(context);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_cq *cq = ibv_create_cq(context, 4, NULL, NULL, 0);
    CHECK(pd && cq);
    struct ibv_mr *mr = ibv_reg_mr(pd, buffer, LEN, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    struct ibv_qp_init_attr init = {
        .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
    };
    struct ibv_qp *qp = ibv_create_qp(pd, &init);
    CHECK(mr && qp);

    struct keys own = {.address = (uintptr_t)buffer, .rkey = mr->rkey, .qp_num = qp->qp_num}, peer;
    CHECK(!ibv_query_gid(context, 1, GID_INDEX, &own.gid));
    int socket = is_client ? hermit_tcp_connect(argv[argc - 1], TCP_PORT) : hermit_tcp_accept(TCP_PORT);
    CHECK(socket >= 0);
    CHECK(!hermit_swap(socket, &own, &peer, sizeof own));
    CHECK(!connect_qp(qp, &peer));

    struct ibv_sge sge = {.addr = (uintptr_t)buffer, .length = LEN, .lkey = mr->lkey};
    struct ibv_recv_wr receive = {.sg_list = &sge, .num_sge = 1}, *bad_receive;
    struct ibv_send_wr send = {.sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_SEND}, *bad_send;
    char mark = 0;
    CHECK(!hermit_swap(socket, &mark, &mark, 1));
    if (is_client) {
        for (size_t index = 0; index < LEN; index++) buffer[index] = pattern(index);
        send.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
        send.wr.rdma.remote_addr = peer.address;
        send.wr.rdma.rkey = peer.rkey;
        CHECK(!ibv_post_send(qp, &send, &bad_send) && !await(cq, IBV_WC_RDMA_WRITE));
        for (size_t index = 0; index < LEN; index++) buffer[index] = 0;
        CHECK(!ibv_post_recv(qp, &receive, &bad_receive) && !await(cq, IBV_WC_RECV));
    } else {
        CHECK(!ibv_post_recv(qp, &receive, &bad_receive) && !await(cq, IBV_WC_RECV_RDMA_WITH_IMM));
        CHECK(!ibv_post_send(qp, &send, &bad_send) && !await(cq, IBV_WC_SEND));
    }
    CHECK(!hermit_swap(socket, &mark, &mark, 1));

    for (size_t index = 0; index < LEN; index++) CHECK(buffer[index] == pattern(index));
    hermit_printf("%d bytes arrived intact on %s\n", LEN, ibv_get_device_name(context->device));
    return 0;
}
