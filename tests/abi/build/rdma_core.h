/* rdma-core's headers, in a form in which bindgen sees all of them. */

#include <netinet/in.h>
#include <pthread.h>
#include <string.h>

/* It passes over static functions. */
#define static
#define inline
#include <infiniband/verbs.h>
#include <rdma/rdma_verbs.h>

/* It also passes over a macro that names a constant. */
enum { grh_required = IBV_QPF_GRH_REQUIRED };
#undef IBV_QPF_GRH_REQUIRED
enum { IBV_QPF_GRH_REQUIRED = grh_required };
