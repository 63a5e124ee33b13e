/* Connects queue pairs that it has made itself, and then tries windows, SRQ limits and timestamps.
 * usage: verbs server|client ADDRESS, with the server's address of either IP version. */
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

enum { DEPTH = 8, LIMIT = DEPTH - 1, WINDOW_START = 64, WINDOW_LEN = 16 };

static struct rdma_event_channel *events;
static struct rdma_cm_id *id;
static struct ibv_pd *pd;
static struct ibv_cq *sends, *receives;
static struct ibv_srq *srq;
static struct ibv_qp *qp;
static struct ibv_mr *mr;
static struct {
    /* What the server offers: the window's address and its key. */
    uint64_t offer[WINDOW_START / 8];
    char text[WINDOW_LEN], beyond[WINDOW_LEN];
} memory;

static struct rdma_cm_event await_event(enum rdma_cm_event_type type) {
    struct rdma_cm_event *event;
    CHECK(!rdma_get_cm_event(events, &event));
    struct rdma_cm_event copy = *event;
    if (copy.event != type) fprintf(stderr, "%s\n", rdma_event_str(copy.event));
    CHECK(copy.event == type && !rdma_ack_cm_event(event));
    return copy;
}

static struct ibv_wc await(struct ibv_cq *cq) {
    struct ibv_wc wc;
    while (!ibv_poll_cq(cq, 1, &wc)) {}
    return wc;
}

static void move_to(enum ibv_qp_state state) {
    struct ibv_qp_attr attr = {.qp_state = state};
    int mask;
    CHECK(!rdma_init_qp_attr(id, &attr, &mask) && !ibv_modify_qp(qp, &attr, mask));
}

/* Soft-RoCE has no clock. */
static struct ibv_cq *with_timestamps(void) {
    struct ibv_cq_init_attr_ex attr = {.cqe = DEPTH, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
#ifndef __hermit__
    attr.wc_flags = 0;
#endif
    return ibv_cq_ex_to_cq(ibv_create_cq_ex(id->verbs, &attr));
}

static void create_queues(void) {
    CHECK((pd = ibv_alloc_pd(id->verbs)) && (sends = with_timestamps()));
    CHECK((receives = ibv_create_cq(id->verbs, DEPTH, NULL, NULL, 0)));
    /* The peer may write only through a window. */
    CHECK((mr = ibv_reg_mr(pd, &memory, sizeof memory, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)));
    struct ibv_srq_init_attr shared = {.attr = {.max_wr = DEPTH, .max_sge = 1}};
    CHECK((srq = ibv_create_srq(pd, &shared)));
    struct ibv_sge sge = {(uintptr_t)memory.offer, sizeof memory.offer, mr->lkey};
    struct ibv_recv_wr receive = {.sg_list = &sge, .num_sge = 1}, *bad;
    for (int count = 0; count < DEPTH; count++) CHECK(!ibv_post_srq_recv(srq, &receive, &bad));
    struct ibv_qp_init_attr attr = {
        .send_cq = sends, .recv_cq = receives, .srq = srq, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
        .cap = {.max_send_wr = DEPTH, .max_send_sge = 1},
    };
    CHECK((qp = ibv_create_qp(pd, &attr)));
    move_to(IBV_QPS_INIT);
}

static void post(struct ibv_send_wr request, void *data, uint32_t len) {
    struct ibv_sge sge = {(uintptr_t)data, len, mr->lkey};
    struct ibv_send_wr *bad;
    request.sg_list = &sge;
    request.num_sge = len > 0;
    CHECK(!ibv_post_send(qp, &request, &bad));
}

static void offer(struct ibv_mw *window) {
    memory.offer[0] = (uintptr_t)memory.text;
    memory.offer[1] = window->rkey;
    post((struct ibv_send_wr){.opcode = IBV_WR_SEND}, memory.offer, 16);
    CHECK(await(sends).status == IBV_WC_SUCCESS);
}

static int has_event(enum ibv_event_type type) {
    struct ibv_async_event event;
    if (ibv_get_async_event(id->verbs, &event)) return 0;
    ibv_ack_async_event(&event);
    return event.event_type == type;
}

static void serve(struct rdma_addrinfo *own) {
    CHECK(!rdma_bind_addr(id, own->ai_src_addr) && !rdma_listen(id, 1));
    id = await_event(RDMA_CM_EVENT_CONNECT_REQUEST).id;
    create_queues();
    move_to(IBV_QPS_RTR);
    move_to(IBV_QPS_RTS);
    CHECK(!rdma_accept(id, &(struct rdma_conn_param){.qp_num = qp->qp_num, .srq = 1, .rnr_retry_count = 7}));
    await_event(RDMA_CM_EVENT_ESTABLISHED);
    CHECK(!ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = LIMIT}, IBV_SRQ_LIMIT));
    CHECK(!fcntl(id->verbs->async_fd, F_SETFL, O_NONBLOCK));

    struct ibv_mw_bind_info part = {mr, (uintptr_t)memory.text, WINDOW_LEN, IBV_ACCESS_REMOTE_WRITE};
    struct ibv_mw *first = ibv_alloc_mw(pd, IBV_MW_TYPE_1), *second = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
    CHECK(first && second && !ibv_bind_mw(qp, first, &(struct ibv_mw_bind){.bind_info = part}));
    CHECK(await(sends).opcode == IBV_WC_BIND_MW);
    offer(first);
    CHECK(await(receives).status == IBV_WC_SUCCESS && !strcmp(memory.text, "first"));
    CHECK(!has_event(IBV_EVENT_SRQ_LIMIT_REACHED));

    uint32_t key = ibv_inc_rkey(second->rkey);
    post((struct ibv_send_wr){.opcode = IBV_WR_BIND_MW, .bind_mw = {second, key, part}}, NULL, 0);
    CHECK(await(sends).status == IBV_WC_SUCCESS);
    second->rkey = key;
    offer(second);
    struct ibv_wc wc = await(receives);
    CHECK(wc.invalidated_rkey == key);
#ifdef __hermit__
    /* Soft-RoCE sets the kernel's bit for this, which is another. */
    CHECK(wc.wc_flags & IBV_WC_WITH_INV);
#endif
    while (!has_event(IBV_EVENT_SRQ_LIMIT_REACHED)) usleep(1000);

    /* The client disconnects meanwhile. Linux would wait a minute if nothing answered it. */
    sleep(3);
    CHECK(!strcmp(memory.text, "second") && !memory.beyond[0]);
    await_event(RDMA_CM_EVENT_DISCONNECTED);
}

static void write_text(const char *text) {
    strcpy(memory.text, text);
    struct ibv_send_wr request = {.opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {memory.offer[0], (uint32_t)memory.offer[1]}};
    post(request, memory.text, WINDOW_LEN);
}

/* The next completion must have succeeded, between `before` and now on the device's clock. */
static void check_timestamp(uint64_t before) {
    struct ibv_cq_ex *cq = (struct ibv_cq_ex *)sends;
    while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0})) {}
    CHECK(cq->status == IBV_WC_SUCCESS);
#ifdef __hermit__
    uint64_t stamp = ibv_wc_read_completion_ts(cq);
    struct ibv_values_ex now = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    struct ibv_device_attr_ex device;
    CHECK(!ibv_query_rt_values_ex(id->verbs, &now) && before < stamp && stamp <= (uint64_t)now.raw_clock.tv_nsec);
    CHECK(!ibv_query_device_ex(id->verbs, NULL, &device) && device.hca_core_clock > 1000);
#endif
    (void)before;
    ibv_end_poll(cq);
}

static void visit(struct rdma_addrinfo *server) {
    CHECK(!rdma_resolve_addr(id, NULL, server->ai_dst_addr, 5000));
    await_event(RDMA_CM_EVENT_ADDR_RESOLVED);
    CHECK(!rdma_resolve_route(id, 5000));
    await_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
    create_queues();
    CHECK(!rdma_connect(id, &(struct rdma_conn_param){.qp_num = qp->qp_num, .srq = 1, .retry_count = 7, .rnr_retry_count = 7}));
    await_event(RDMA_CM_EVENT_CONNECT_RESPONSE);
    move_to(IBV_QPS_RTR);
    move_to(IBV_QPS_RTS);
    CHECK(!rdma_establish(id));

    CHECK(await(receives).status == IBV_WC_SUCCESS);
    struct ibv_values_ex before = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    ibv_query_rt_values_ex(id->verbs, &before);
    write_text("first");
    check_timestamp((uint64_t)before.raw_clock.tv_nsec);
    post((struct ibv_send_wr){.opcode = IBV_WR_SEND}, NULL, 0);
    CHECK(await(sends).status == IBV_WC_SUCCESS && await(receives).status == IBV_WC_SUCCESS);

    write_text("second");
    post((struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = (uint32_t)memory.offer[1]}, NULL, 0);
    CHECK(await(sends).status == IBV_WC_SUCCESS && await(sends).status == IBV_WC_SUCCESS);
    write_text("too late");
    CHECK(await(sends).status == IBV_WC_REM_ACCESS_ERR);
    CHECK(!rdma_disconnect(id) && await_event(RDMA_CM_EVENT_DISCONNECTED).status == 0);
    puts("all is well");
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    int is_server = !strcmp(argv[1], "server");
    struct rdma_addrinfo hints = {.ai_flags = is_server ? RAI_PASSIVE : 0, .ai_port_space = RDMA_PS_TCP}, *address;
    CHECK(!rdma_getaddrinfo(argv[2], "7471", &hints, &address));
    CHECK((events = rdma_create_event_channel()) && !rdma_create_id(events, &id, NULL, RDMA_PS_TCP));
    is_server ? serve(address) : visit(address);
    CHECK(!ibv_alloc_td(id->verbs, &(struct ibv_td_init_attr){0}) && errno == EOPNOTSUPP);
    return 0;
}
