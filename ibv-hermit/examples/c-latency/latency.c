/* Measures what ib_send_lat does: half of the round trip of a small send. It builds for Linux too.
 * Without an argument this is the server; with the server's address, the client. */
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROUNDS = 20000, DEPTH = 512, LEN = 2 };

static char message[LEN];
static double times[ROUNDS];

static void check(int has_failed, const char *what) {
    if (has_failed) {
        perror(what);
        exit(1);
    }
}

static void await(struct ibv_cq *cq) {
    struct ibv_wc wc;
    int found;
    while (!(found = ibv_poll_cq(cq, 1, &wc))) {}
    if (found < 0 || wc.status != IBV_WC_SUCCESS) {
        fprintf(stderr, "%s\n", found < 0 ? "polling has failed" : ibv_wc_status_str(wc.status));
        exit(1);
    }
}

/* Only the last send of each half of the queue asks for a completion, as waiting for one takes time. */
static void send_message(struct rdma_cm_id *id, int round) {
    int is_signalled = (round + 1) % (DEPTH / 2) == 0 || round == ROUNDS - 1;
    check(rdma_post_send(id, NULL, message, LEN, NULL, IBV_SEND_INLINE | (is_signalled ? IBV_SEND_SIGNALED : 0)), "send");
    if (is_signalled) await(id->send_cq);
}

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int compare(const void *left, const void *right) {
    return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

int main(int argc, char **argv) {
    const int is_client = argc > 1;
    struct rdma_addrinfo hints = {.ai_flags = is_client ? 0 : RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP}, *address;
    check(rdma_getaddrinfo(is_client ? argv[1] : "0.0.0.0", "7471", &hints, &address), "rdma_getaddrinfo");
    struct ibv_qp_init_attr queues = {
        .cap = {.max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1, .max_inline_data = LEN},
    };
    struct rdma_cm_id *id;
    check(rdma_create_ep(&id, address, NULL, &queues), "rdma_create_ep");
    if (!is_client) check(rdma_listen(id, 1) || rdma_get_request(id, &id), "listen");
    struct ibv_mr *mr = rdma_reg_msgs(id, message, LEN);
    check(!mr, "rdma_reg_msgs");
    for (int count = 0; count < DEPTH - 1; count++) check(rdma_post_recv(id, NULL, message, LEN, mr), "receive");
    check(is_client ? rdma_connect(id, NULL) : rdma_accept(id, NULL), "connect");

    for (int round = 0; round < ROUNDS; round++) {
        double start = microseconds();
        if (!is_client) await(id->recv_cq);
        send_message(id, round);
        check(rdma_post_recv(id, NULL, message, LEN, mr), "receive");
        if (is_client) await(id->recv_cq);
        times[round] = (microseconds() - start) / 2;
    }
    qsort(times, ROUNDS, sizeof *times, compare);
    if (is_client) printf("median %.2f us, p99 %.2f us\n", times[ROUNDS / 2], times[ROUNDS * 99 / 100]);
    return rdma_disconnect(id);
}
