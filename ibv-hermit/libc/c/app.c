/* The calls of hermit/app.h. */
#include <arpa/inet.h>
#include <errno.h>
#include <hermit/app.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static int fail(int number) {
    errno = number;
    return -1;
}

/* Closes a socket without losing the errno of an earlier call, and returns that call's result. */
static int close_after(int fd, int result) {
    const int number = errno;
    close(fd);
    errno = number;
    return result;
}

int hermit_errno(void) { return errno; }

int hermit_tcp_accept(uint16_t port) {
    const struct sockaddr_in own = {.sin_family = AF_INET, .sin_port = htons(port)};
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0) return -1;
    const int has_failed = bind(listener, (const struct sockaddr *)&own, sizeof own) || listen(listener, 1);
    return close_after(listener, has_failed ? -1 : accept(listener, NULL, NULL));
}

int hermit_tcp_connect(const char *address, uint16_t port) {
    struct sockaddr_in server = {.sin_family = AF_INET, .sin_port = htons(port)};
    if (!address || inet_pton(AF_INET, address, &server.sin_addr) != 1) return fail(EINVAL);
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd < 0) return -1;
    return connect(fd, (const struct sockaddr *)&server, sizeof server) ? close_after(fd, -1) : fd;
}

int hermit_write(int fd, const void *data, size_t length) {
    for (const char *next = data, *end = next + length; next < end;) {
        const ssize_t written = write(fd, next, (size_t)(end - next));
        if (written < 0) return -1;
        next += written;
    }
    return 0;
}

int hermit_read(int fd, void *data, size_t length) {
    for (char *next = data, *end = next + length; next < end;) {
        const ssize_t found = read(fd, next, (size_t)(end - next));
        if (found <= 0) return found ? -1 : fail(ECONNRESET);
        next += found;
    }
    return 0;
}

int hermit_close(int fd) { return close(fd); }

void hermit_dprintf(int fd, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vdprintf(fd, format, arguments);
    va_end(arguments);
}
