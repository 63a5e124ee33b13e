/* A driver for Level Zero's real loader, with one GPU whose memory is a udmabuf. It holds one allocation. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <level_zero/ze_ddi.h>
#include <linux/udmabuf.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

#define OK ZE_RESULT_SUCCESS

static char driver, device, context, commands;
static void *start;
static size_t length;
static int dmabuf = -1;

static ze_result_t init(ze_init_flags_t flags) {
    CHECK(flags == ZE_INIT_FLAG_GPU_ONLY);
    return OK;
}

static ze_result_t get_drivers(uint32_t *count, ze_driver_handle_t *out) {
    if (out) *out = (void *)&driver;
    *count = 1;
    return OK;
}

static ze_result_t get_devices(ze_driver_handle_t it, uint32_t *count, ze_device_handle_t *out) {
    if (out) *out = (void *)&device;
    *count = 1;
    return OK;
}

static ze_result_t create_context(ze_driver_handle_t it, const ze_context_desc_t *how, ze_context_handle_t *out) {
    CHECK(it == (void *)&driver && how->stype == ZE_STRUCTURE_TYPE_CONTEXT_DESC);
    *out = (void *)&context;
    return OK;
}

static ze_result_t create_list(ze_context_handle_t it, ze_device_handle_t gpu, const ze_command_queue_desc_t *how,
                               ze_command_list_handle_t *out) {
    CHECK(gpu == (void *)&device && how->mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS);
    *out = (void *)&commands;
    return OK;
}

static ze_result_t copy(ze_command_list_handle_t it, void *to, const void *from, size_t len, ze_event_handle_t event,
                        uint32_t waits, ze_event_handle_t *events) {
    CHECK(it == (void *)&commands && !event && !waits);
    memcpy(to, from, len);
    return OK;
}

static ze_result_t allocate(const char *kind, const ze_external_memory_export_desc_t *export, size_t len, void **out) {
    if (len > 64 << 20) return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY;
    int file = memfd_create("gpu", MFD_ALLOW_SEALING);
    CHECK(!start && !ftruncate(file, (off_t)len) && !fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK));
    if (export) {
        CHECK(export->stype == ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC);
        CHECK(export->flags == ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF);
        struct udmabuf_create request = {.memfd = (uint32_t)file, .size = len};
        CHECK((dmabuf = ioctl(open("/dev/udmabuf", O_RDWR), UDMABUF_CREATE, &request)) >= 0);
    }
    *out = start = mmap(NULL, length = len, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    printf("driver: %s memory\n", kind);
    return OK;
}

static ze_result_t on_host(ze_context_handle_t it, const ze_host_mem_alloc_desc_t *how, size_t len, size_t alignment, void **out) {
    CHECK(how->stype == ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC);
    return allocate("host", how->pNext, len, out);
}

static ze_result_t on_device(ze_context_handle_t it, const ze_device_mem_alloc_desc_t *how, size_t len, size_t alignment,
                             ze_device_handle_t gpu, void **out) {
    CHECK(how->stype == ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC && gpu == (void *)&device);
    return allocate("device", how->pNext, len, out);
}

static ze_result_t on_both(ze_context_handle_t it, const ze_device_mem_alloc_desc_t *how, const ze_host_mem_alloc_desc_t *host,
                           size_t len, size_t alignment, ze_device_handle_t gpu, void **out) {
    CHECK(host->stype == ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC && gpu == (void *)&device);
    return allocate("shared", how->pNext, len, out);
}

static ze_result_t describe(ze_context_handle_t it, const void *address, ze_memory_allocation_properties_t *out,
                            ze_device_handle_t *gpu) {
    ze_external_memory_export_fd_t *export = out->pNext;
    CHECK(address == start && export->stype == ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD);
    export->fd = dmabuf;
    return OK;
}

static ze_result_t range(ze_context_handle_t it, const void *address, void **base, size_t *len) {
    *base = start;
    *len = length;
    return OK;
}

static ze_result_t release(ze_context_handle_t it, void *address) {
    CHECK(address == start && !munmap(start, length));
    puts("driver: freed");
    return OK;
}

static ze_result_t destroy_context(ze_context_handle_t it) { return OK; }
static ze_result_t destroy_list(ze_command_list_handle_t it) { return OK; }

#define TABLE(name, type, ...)                                                 \
    ze_result_t zeGet##name##ProcAddrTable(ze_api_version_t version, type *out) { \
        *out = (type){__VA_ARGS__};                                            \
        return OK;                                                             \
    }

TABLE(Global, ze_global_dditable_t, .pfnInit = init)
TABLE(Driver, ze_driver_dditable_t, .pfnGet = get_drivers)
TABLE(Device, ze_device_dditable_t, .pfnGet = get_devices)
TABLE(Context, ze_context_dditable_t, .pfnCreate = create_context, .pfnDestroy = destroy_context)
TABLE(CommandList, ze_command_list_dditable_t, .pfnCreateImmediate = create_list, .pfnAppendMemoryCopy = copy, .pfnDestroy = destroy_list)
TABLE(Mem, ze_mem_dditable_t, .pfnAllocHost = on_host, .pfnAllocDevice = on_device, .pfnAllocShared = on_both,
      .pfnGetAllocProperties = describe, .pfnGetAddressRange = range, .pfnFree = release)
