/* glibc's features.h brings sys/cdefs.h, and some headers count on that. */
#include <musl-features.h>
#include <sys/cdefs.h>
