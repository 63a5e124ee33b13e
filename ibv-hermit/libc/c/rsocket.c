/* librdmacm's rsockets, which its examples link. None can be made, so every other call has a bad one. */
#include <errno.h>
#include <rdma/rsocket.h>
#include <sys/select.h>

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
FAILS(ssize_t, rrecvfrom, EBADF, int fd, void *data, size_t length, int flags, struct sockaddr *from, socklen_t *room)
FAILS(ssize_t, rsendto, EBADF, int fd, const void *data, size_t length, int flags, const struct sockaddr *to, socklen_t size)
FAILS(ssize_t, rrecvmsg, EBADF, int fd, struct msghdr *message, int flags)
FAILS(ssize_t, rsendmsg, EBADF, int fd, const struct msghdr *message, int flags)
FAILS(ssize_t, rread, EBADF, int fd, void *data, size_t length)
FAILS(ssize_t, rwrite, EBADF, int fd, const void *data, size_t length)
FAILS(ssize_t, rreadv, EBADF, int fd, const struct iovec *parts, int count)
FAILS(ssize_t, rwritev, EBADF, int fd, const struct iovec *parts, int count)
FAILS(off_t, riomap, EBADF, int fd, void *data, size_t length, int rights, int flags, off_t offset)
FAILS(int, riounmap, EBADF, int fd, void *data, size_t length)
FAILS(size_t, riowrite, EBADF, int fd, const void *data, size_t length, off_t offset, int flags)
FAILS(int, rgetpeername, EBADF, int fd, struct sockaddr *address, socklen_t *length)
FAILS(int, rgetsockname, EBADF, int fd, struct sockaddr *address, socklen_t *length)
FAILS(int, rsetsockopt, EBADF, int fd, int level, int name, const void *value, socklen_t length)
FAILS(int, rgetsockopt, EBADF, int fd, int level, int name, void *value, socklen_t *length)
FAILS(int, rfcntl, EBADF, int fd, int command, ...)

/* These take ordinary descriptors too. */
int rpoll(struct pollfd *fds, nfds_t count, int timeout) { return poll(fds, count, timeout); }

int rselect(int count, fd_set *reads, fd_set *writes, fd_set *errors, struct timeval *timeout) {
    return select(count, reads, writes, errors, timeout);
}
