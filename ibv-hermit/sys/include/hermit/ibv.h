/* All calls of libibverbs and librdmacm. */
#include <hermit/verbs.h>
#include <rdma/rdma_verbs.h>
