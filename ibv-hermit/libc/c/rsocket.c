/* librdmacm's rsockets, which its examples link. None can be made, so every other call has a bad one. */
#include <errno.h>
#include <rdma/rsocket.h>

#define FAILS(type, name, number, ...) \
    type name(__VA_ARGS__) {           \
        errno = number;                \
        return -1;                     \
    }

FAILS(int, rsocket, EOPNOTSUPP, int domain, int type, int protocol)
FAILS(int, rbind, EBADF, int fd, const struct sockaddr *address, socklen_t length)
FAILS(int, rlisten, EBADF, int fd, int backlog)
FAILS(int, raccept, EBADF, int fd, struct sockaddr *address, socklen_t *length)
FAILS(int, rconnect, EBADF, int fd, const struct sockaddr *address, socklen_t length)
FAILS(int, rshutdown, EBADF, int fd, int how)
FAILS(int, rclose, EBADF, int fd)
FAILS(ssize_t, rrecv, EBADF, int fd, void *data, size_t length, int flags)
FAILS(ssize_t, rsend, EBADF, int fd, const void *data, size_t length, int flags)
FAILS(int, rsetsockopt, EBADF, int fd, int level, int name, const void *value, socklen_t length)
FAILS(int, rgetsockopt, EBADF, int fd, int level, int name, void *value, socklen_t *length)
FAILS(int, rfcntl, EBADF, int fd, int command, ...)

/* It takes ordinary descriptors too. */
int rpoll(struct pollfd *fds, nfds_t count, int timeout) { return poll(fds, count, timeout); }
