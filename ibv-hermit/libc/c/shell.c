/* Takes the place of musl's system(). As the C standard allows, there is no command processor. */
#include <errno.h>
#include <stdlib.h>

int system(const char *command) {
    if (!command) return 0;
    errno = ENOSYS;
    return -1;
}
