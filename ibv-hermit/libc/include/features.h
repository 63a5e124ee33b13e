/* glibc's features.h brings sys/cdefs.h, and some headers count on that. */
#include <musl-features.h>
#include <sys/cdefs.h>

/* A name for sysconf() that only glibc has. */
#define _SC_LEVEL1_DCACHE_LINESIZE 190
