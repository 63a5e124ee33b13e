/* libibumad, which perftest links for its multicast joins on InfiniBand. No port opens, as on a system
 * without the module ib_umad. */
#include <errno.h>
#include <infiniband/umad.h>

static int lacking(void) { return -(errno = EOPNOTSUPP); }

int umad_init(void) { return 0; }
int umad_done(void) { return 0; }
size_t umad_size(void) { return sizeof(struct ib_user_mad); }
void *umad_get_mad(void *umad) { return ((struct ib_user_mad *)umad)->data; }
int umad_open_port(const char *name, int port) { return lacking(); }
int umad_close_port(int fd) { return lacking(); }
int umad_register(int fd, int class, int version, uint8_t rmpp, long methods[16 / sizeof(long)]) { return lacking(); }
int umad_unregister(int fd, int agent) { return lacking(); }
int umad_set_pkey(void *umad, int index) { return lacking(); }
int umad_set_addr(void *umad, int lid, int qp, int level, int qkey) { return lacking(); }
int umad_send(int fd, int agent, void *umad, int length, int timeout_ms, int retries) { return lacking(); }
int umad_recv(int fd, void *umad, int *length, int timeout_ms) { return lacking(); }
