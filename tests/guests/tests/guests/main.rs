//! Real guests in QEMU, driven through the host program as a user drives it.
//!
//! Guests talk only over Unix sockets. They are emulated, so the tests behave alike everywhere.

mod abi;
mod any_host;
mod apps;
mod bad_input;
mod bare_metal;
mod c_programs;
mod commands;
mod comparison;
mod connection_manager;
mod connectx_hermit;
mod connectx_linux;
mod debian;
mod debian_programs;
mod dma_bufs;
mod fabric;
mod fabrics;
mod hermit_pairs;
mod host_device;
mod hosts;
mod interoperation;
mod ipv6_and_groups;
mod kvm;
mod launcher;
mod linux_native;
mod linux_peer;
mod long_runs;
mod nested;
mod package;
mod passthrough;
mod same_stack;
mod shared_memory;
mod smoke;
mod tcp;
mod threads;
mod tools;
mod wire;
