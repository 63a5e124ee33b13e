/* The linker puts this in front of musl's sysconf(). */
#include <unistd.h>

long __real_sysconf(int name);

long __wrap_sysconf(int name) {
    return name == _SC_LEVEL1_DCACHE_LINESIZE ? 64 : __real_sysconf(name);
}
