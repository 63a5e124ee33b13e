/* Prints with hermit_printf to standard output, and with the C library to standard error. */

#include <hermit/app.h>
#include <limits.h>
#include <stdio.h>

int hermit_write(int fd, const void *data, size_t length) {
    return fd != 1 || fwrite(data, 1, length, stdout) != length;
}

#define BOTH(...) (hermit_printf(__VA_ARGS__), fprintf(stderr, __VA_ARGS__))

int main(void) {
    BOTH("%d %d %d %ld %lld\n", 0, -1, INT_MIN, LONG_MIN, LLONG_MAX);
    BOTH("%u %x %lx %zu %p\n", UINT_MAX, 0xabcu, ULONG_MAX, sizeof(long), (void *)0x1000);
    BOTH("[%5d] [%05d] [%02x] [%016lx] [%1u]\n", -42, -42, 7u, 255ul, 123u);
    BOTH("%s%s%c 100%%\n", "text", "", '!');
    hermit_printf("%d, then %f and %d\n", 1, 2.0, 3);
    return 0;
}
