/* Fails in the way that its argument names. */
#include <assert.h>
#include <pthread.h>
#include <stddef.h>
#include <string.h>

static int *volatile nowhere;

static int descend(int depth) {
    volatile char frame[200] = {0};
    return depth < 0 ? 0 : descend(depth + 1) + frame[0];
}

static void *fail(void *how) {
    if (!strcmp(how, "fault")) *nowhere = 1;
    if (!strcmp(how, "overflow")) descend(0);
    assert(!strcmp(how, "none"));
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (argc == 2) return fail(argv[1]) != NULL;
    return pthread_create(&thread, NULL, fail, argv[1]) || pthread_join(thread, NULL);
}
