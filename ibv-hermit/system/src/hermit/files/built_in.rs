//! The few files of Linux that programs and the C library read.

use alloc::format;
use alloc::string::String;

use crate::os::sockets::name_server;

unsafe extern "C" {
    safe fn sys_get_processor_count() -> usize;
    safe fn sys_get_processor_frequency() -> u16;
}

pub fn contents(path: &str) -> Option<String> {
    Some(match path {
        // Benchmarks convert cycles with this figure, so it is the time-stamp counter's rate.
        "/proc/cpuinfo" => {
            let mhz = sys_get_processor_frequency();
            let describe = |cpu| format!("processor\t: {cpu}\ncpu MHz\t\t: {mhz}.000\n\n");
            (0..sys_get_processor_count()).map(describe).collect()
        }
        "/etc/hosts" => "127.0.0.1 localhost\n::1 localhost\n".into(),
        "/etc/resolv.conf" => match name_server() {
            Some(address) => format!("nameserver {address}\n"),
            None => "options timeout:0\n".into(),
        },
        _ => return None,
    })
}
