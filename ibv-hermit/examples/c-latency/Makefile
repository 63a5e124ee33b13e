CFLAGS = -O2 -Wall -Wextra
LDLIBS = -lrdmacm -libverbs

latency: latency.c
