/* The part of libpci that lists the devices of the first segment. With it perftest looks for CPUs that
 * mishandle relaxed ordering. */
#include <pci/pci.h>
#include <stdlib.h>
#include <sys/io.h>

enum { ADDRESS_PORT = 0xcf8, DATA_PORT = 0xcfc, FUNCTIONS = 1 << 16, ABSENT = 0xffff, MULTIFUNCTION = 0x80 };

static u32 read_config(u32 function, u32 offset) {
    outl(1u << 31 | function << 8 | offset, ADDRESS_PORT);
    return inl(DATA_PORT);
}

struct pci_access *pci_alloc(void) { return calloc(1, sizeof(struct pci_access)); }

void pci_init(struct pci_access *access) { access->method = PCI_ACCESS_I386_TYPE1; }

void pci_scan_bus(struct pci_access *access) {
    for (u32 function = 0; function < FUNCTIONS; function++) {
        const u32 ids = read_config(function, PCI_VENDOR_ID);
        struct pci_dev *found = (u16)ids == ABSENT ? NULL : calloc(1, sizeof *found);
        if (found) {
            *found = (struct pci_dev){
                .next = access->devices,
                .bus = function >> 8,
                .dev = function >> 3 & 31,
                .func = function & 7,
                .known_fields = PCI_FILL_IDENT | PCI_FILL_CLASS,
                .vendor_id = ids,
                .device_id = ids >> 16,
                .device_class = read_config(function, PCI_CLASS_REVISION) >> 16,
            };
            access->devices = found;
        }
        const int has_more = function % 8 || (found && read_config(function, PCI_CACHE_LINE_SIZE) >> 16 & MULTIFUNCTION);
        if (!has_more) function += 7;
    }
}

int pci_fill_info(struct pci_dev *device, int wanted) { return device->known_fields; }

void pci_cleanup(struct pci_access *access) {
    for (struct pci_dev *device = access->devices, *next; device; device = next) {
        next = device->next;
        free(device);
    }
    free(access);
}
