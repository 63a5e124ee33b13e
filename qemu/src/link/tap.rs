//! What a tap interface and the host's kernel offer.

use std::fs::File;

use crate::host::sysfs;

/// Whether the host's kernel can move the frames, with no thread of QEMU in between.
pub fn has_vhost_net() -> bool {
    File::options().read(true).write(true).open("/dev/vhost-net").is_ok()
}

/// Whether the tap was made with `multi_queue`.
pub fn has_several_queues(name: &str) -> bool {
    let flags = sysfs::text(format!("/sys/class/net/{name}/tun_flags"));
    i32::from_str_radix(flags.trim_start_matches("0x"), 16)
        .is_ok_and(|flags| flags & libc::IFF_MULTI_QUEUE != 0)
}
