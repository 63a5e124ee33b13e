/* Counts the instructions that rdma-core's provider takes for a post and for the poll that completes it,
 * by single-stepping. The request is that of `tests/connectx-rig/benches/instructions.rs`. */

#include <infiniband/verbs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(1)))

enum { TURNS = 32, IPV4_GID = 1 };

static volatile unsigned steps;
static struct ibv_qp *qp;
static struct ibv_qp_ex *qp_ex;
static struct ibv_cq *cq;
static struct ibv_sge sge;
static struct ibv_send_wr request;

static void count_step(int signal) { steps++; }

/* With the call and the return. The trap flag must stay out of the red zone. */
static __attribute__((noipa)) unsigned steps_of(void (*work)(void))
{
    steps = 0;
    __asm__ volatile("pushfq; orq $0x100, (%%rsp); popfq" ::: "memory");
    work();
    __asm__ volatile("pushfq; andq $~0x100, (%%rsp); popfq" ::: "memory");
    return steps;
}

static void nothing(void) {}

static void post_send(void)
{
    struct ibv_send_wr *bad;
    CHECK(ibv_post_send(qp, &request, &bad) == 0);
}

/* What stock perftest calls on a ConnectX. */
static void post_by_wr_api(void)
{
    ibv_wr_start(qp_ex);
    qp_ex->wr_id = 1;
    qp_ex->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_rdma_write(qp_ex, request.wr.rdma.rkey, request.wr.rdma.remote_addr);
    if (request.send_flags & IBV_SEND_INLINE)
        ibv_wr_set_inline_data(qp_ex, (void *)sge.addr, sge.length);
    else
        ibv_wr_set_sge(qp_ex, sge.lkey, sge.addr, sge.length);
    CHECK(ibv_wr_complete(qp_ex) == 0);
}

static void poll_once(void)
{
    struct ibv_wc completion;
    CHECK(ibv_poll_cq(cq, 1, &completion) == 1 && completion.status == IBV_WC_SUCCESS);
}

/* It prints the least of the turns, which leaves out the dynamic linker. */
static void count(const char *name, void (*post)(void), unsigned flags)
{
    unsigned least[2] = {-1, -1}, idle = steps_of(nothing);
    request.send_flags = IBV_SEND_SIGNALED | flags;
    for (int turn = 0; turn < 2 * TURNS; turn++) {
        unsigned taken = steps_of(turn % 2 ? poll_once : post) - idle;
        if (taken < least[turn % 2])
            least[turn % 2] = taken;
        usleep(50000);
    }
    printf("%-40s post %3u, poll %3u, both %u\n", name, least[0], least[1], least[0] + least[1]);
}

static void connect_to_itself(struct ibv_context *context)
{
    struct ibv_qp_attr state = {
        .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
        .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num, .timeout = 14, .retry_cnt = 7,
        .ah_attr = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = IPV4_GID, .hop_limit = 1}},
    };
    CHECK(ibv_query_gid(context, 1, IPV4_GID, &state.ah_attr.grh.dgid) == 0);
    CHECK(ibv_modify_qp(qp, &state, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0);
    state.qp_state = IBV_QPS_RTR;
    CHECK(ibv_modify_qp(qp, &state, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                        IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER) == 0);
    state.qp_state = IBV_QPS_RTS;
    CHECK(ibv_modify_qp(qp, &state, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                        IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC) == 0);
}

int main(void)
{
    static char buffer[4096];
    struct ibv_device **devices = ibv_get_device_list(NULL);
    CHECK(devices && devices[0]);
    struct ibv_context *context = ibv_open_device(devices[0]);
    struct ibv_pd *pd = ibv_alloc_pd(context);
    struct ibv_mr *region = ibv_reg_mr(pd, buffer, sizeof buffer, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    cq = ibv_create_cq(context, 16, NULL, NULL, 0);
    struct ibv_qp_init_attr_ex wanted = {
        .send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC, .pd = pd,
        .cap = {.max_send_wr = 1, .max_send_sge = 1, .max_inline_data = 64},
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE,
    };
    qp = ibv_create_qp_ex(context, &wanted);
    CHECK(region && qp);
    qp_ex = ibv_qp_to_qp_ex(qp);
    connect_to_itself(context);

    sge = (struct ibv_sge){.addr = (uintptr_t)buffer, .length = 8, .lkey = region->lkey};
    request = (struct ibv_send_wr){.wr_id = 1, .sg_list = &sge, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE,
                                   .wr.rdma = {.remote_addr = sge.addr + 64, .rkey = region->rkey}};
    signal(SIGTRAP, count_step);
    count("write of 8 bytes, ibv_post_send", post_send, 0);
    count("inline write of 8 bytes, ibv_post_send", post_send, IBV_SEND_INLINE);
    count("write of 8 bytes, ibv_wr_*", post_by_wr_api, 0);
    count("inline write of 8 bytes, ibv_wr_*", post_by_wr_api, IBV_SEND_INLINE);
    return 0;
}
