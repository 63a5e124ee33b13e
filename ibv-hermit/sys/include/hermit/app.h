/* Shorthands for what a small program needs besides verbs: printing, and TCP to swap keys over.
 * Calls that return an int give -1 on failure, and hermit_errno() says why. */
#ifndef HERMIT_APP_H
#define HERMIT_APP_H

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The error number of this thread's last failed call. The numbers are Linux's. */
int hermit_errno(void);
/* Waits for one TCP client on a port, and returns the connection. */
int hermit_tcp_accept(uint16_t port);
/* Connects to a TCP server at a numeric IPv4 address, and returns the connection. */
int hermit_tcp_connect(const char *address, uint16_t port);
/* Writes all of the data to a connection, to standard output (1) or to standard error (2). */
int hermit_write(int fd, const void *data, size_t length);
/* Reads exactly this many bytes. */
int hermit_read(int fd, void *data, size_t length);
int hermit_close(int fd);

/* Sends a small struct and receives the peer's. */
static inline int hermit_swap(int fd, const void *own, void *peer, size_t length) {
    return hermit_write(fd, own, length) ? -1 : hermit_read(fd, peer, length);
}

/* As dprintf. Nothing is buffered. */
__attribute__((format(printf, 2, 3))) void hermit_dprintf(int fd, const char *format, ...);

#define hermit_printf(...) hermit_dprintf(1, __VA_ARGS__)

#ifdef __cplusplus
}
#endif

#endif
