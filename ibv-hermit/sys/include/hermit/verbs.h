/* The types of libibverbs and librdmacm. */
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>
