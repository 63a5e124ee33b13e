/* Uses the C library as programs do. Either end can be Linux, so what is expected is what Linux does.
 * Without an argument it is the server; with the server's address, the client. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <getopt.h>
#include <math.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

enum { THREADS = 4, ROUNDS = 2000, BULK = 300000 };
#define PORT "7000"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static sem_t started;
static long total;
static __thread long own_count = 5;
static volatile sig_atomic_t alarms;
static int is_constructed;

__attribute__((constructor)) static void construct(void) { is_constructed = 1; }

static void *count(void *argument) {
    errno = (int)(intptr_t)argument;
    sem_post(&started);
    for (int round = 0; round < ROUNDS; round++) {
        pthread_mutex_lock(&mutex);
        total++;
        own_count++;
        if (round % 100 == 0) sched_yield();
        pthread_cond_signal(&changed);
        pthread_mutex_unlock(&mutex);
    }
    return (void *)(own_count + errno);
}

static void threads(void) {
    pthread_t all[THREADS];
    CHECK(!sem_init(&started, 0, 0));
    for (intptr_t index = 0; index < THREADS; index++) {
        CHECK(!pthread_create(&all[index], NULL, count, (void *)index) && !sem_wait(&started));
    }
    pthread_mutex_lock(&mutex);
    while (total < THREADS * ROUNDS) pthread_cond_wait(&changed, &mutex);
    pthread_mutex_unlock(&mutex);
    for (intptr_t index = 0; index < THREADS; index++) {
        void *result;
        CHECK(!pthread_join(all[index], &result) && (intptr_t)result == 5 + ROUNDS + index);
    }
    struct timespec deadline;
    CHECK(own_count == 5 && !clock_gettime(CLOCK_REALTIME, &deadline) && deadline.tv_sec > 1700000000);
    CHECK(sem_timedwait(&started, &deadline) == -1 && errno == ETIMEDOUT);
}

static void on_alarm(int signal) { alarms += signal == SIGALRM; }

static void clocks(void) {
    /* The handler runs while the program only spins, and it interrupts a sleep. */
    signal(SIGALRM, on_alarm);
    ualarm(20000, 0);
    while (!alarms) {}
    ualarm(20000, 0);
    CHECK(sleep(100) > 0 && alarms == 2);
    CHECK(alarm(100) == 0 && alarm(0) >= 99);

    int has_nanoseconds = 0;
    for (int round = 0; round < 20; round++) {
        struct timespec now;
        CHECK(!clock_gettime(CLOCK_MONOTONIC, &now));
        has_nanoseconds |= now.tv_nsec % 1000 != 0;
    }
    CHECK(has_nanoseconds);
}

static void memory(void) {
    char *block = NULL;
    CHECK(!posix_memalign((void **)&block, 1 << 16, 1 << 20) && (uintptr_t)block % (1 << 16) == 0);
    strcpy(block, "kept");
    CHECK((block = realloc(block, 8 << 20)) && !strcmp(block, "kept"));
    free(block);
    block = mmap(NULL, 1 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(block != MAP_FAILED && block[12345] == 0 && !munmap(block, 1 << 20));
    void *volatile too_much = malloc((size_t)1 << 46);
    CHECK(!too_much && errno == ENOMEM);
    CHECK(sysconf(_SC_PAGESIZE) == 4096 && sysconf(_SC_LEVEL1_DCACHE_LINESIZE) >= 0);
}

static void files(const char *role) {
    CHECK(!fopen("/nowhere", "r") && errno == ENOENT && !realpath("/nowhere", NULL));
    CHECK(!mkdir("results", 0777) && !strcmp(realpath("./results/..", NULL), "/output"));
    FILE *file = fopen("results/new", "w");
    CHECK(file && fprintf(file, "%s %s %.3f\n", role, getenv("GREETING"), sqrt(2)) > 0 && !fclose(file));
    CHECK(!rename("results/new", "results/a b.txt"));
    /* exit() flushes this one. */
    CHECK((file = fopen("results/a b.txt", "a")) && fputs("end\n", file) >= 0);
}

static void serve(void) {
    struct addrinfo hints = {.ai_flags = AI_PASSIVE, .ai_family = AF_INET, .ai_socktype = SOCK_STREAM}, *own;
    CHECK(!getaddrinfo(NULL, PORT, &hints, &own));
    int listener = socket(AF_INET, SOCK_STREAM, 0), datagrams = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(!bind(datagrams, own->ai_addr, own->ai_addrlen));
    CHECK(!bind(listener, own->ai_addr, own->ai_addrlen) && !listen(listener, 1));
    int stream = accept(listener, NULL, NULL);
    static char bytes[BULK];
    CHECK(recv(stream, bytes, BULK, MSG_WAITALL) == BULK && write(stream, bytes, BULK) == BULK);

    struct pollfd both[] = {{.fd = stream, .events = POLLIN}, {.fd = datagrams, .events = POLLIN}};
    CHECK(poll(both, 2, -1) == 1 && both[1].revents == POLLIN);
    struct sockaddr_in client;
    socklen_t len = sizeof client;
    CHECK(recvfrom(datagrams, bytes, BULK, 0, (void *)&client, &len) == 4 && len == sizeof client);
    CHECK(sendto(datagrams, "pong", 4, 0, (void *)&client, len) == 4 && read(stream, bytes, 1) == 0);
}

static void visit(const char *server) {
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *peer;
    CHECK(!getaddrinfo(server, PORT, &hints, &peer));
    int stream = socket(peer->ai_family, SOCK_STREAM, 0), datagrams = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(!connect(stream, peer->ai_addr, peer->ai_addrlen));
    static char sent[BULK], back[BULK];
    CHECK(recv(stream, back, 1, MSG_DONTWAIT) == -1 && errno == EAGAIN);
    for (int index = 0; index < BULK; index++) sent[index] = (char)(index % 251);
    CHECK(write(stream, sent, BULK) == BULK && recv(stream, back, BULK, MSG_WAITALL) == BULK);
    CHECK(!memcmp(sent, back, BULK));
    CHECK(!connect(datagrams, peer->ai_addr, peer->ai_addrlen) && send(datagrams, "ping", 4, 0) == 4);
    CHECK(read(datagrams, back, BULK) == 4 && !memcmp(back, "pong", 4) && !close(stream));
}

int main(int argc, char **argv) {
    static const struct option options[] = {{"role", required_argument, NULL, 'r'}, {0}};
    CHECK(is_constructed && getopt_long(argc, argv, "", options, NULL) == 'r');
    const char *role = optarg;
    optind < argc ? visit(argv[optind]) : serve();
    threads();
    clocks();
    memory();
    files(role);
    printf("all is well in the %s\n", role);
    return 0;
}
