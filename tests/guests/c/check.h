#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                                        \
    do {                                                                                        \
        if (!(condition)) {                                                                     \
            fprintf(stderr, "line %d: %s is false (errno %d)\n", __LINE__, #condition, errno); \
            exit(1);                                                                            \
        }                                                                                       \
    } while (0)
