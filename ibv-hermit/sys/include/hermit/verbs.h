/* The types and constants of libibverbs, with the layouts of <infiniband/verbs.h>. hermit/ibv.h has the calls. */
#ifndef HERMIT_VERBS_H
#define HERMIT_VERBS_H

#include <hermit/verbs/device.h>
#include <hermit/verbs/queues.h>
#include <hermit/verbs/requests.h>

#endif
