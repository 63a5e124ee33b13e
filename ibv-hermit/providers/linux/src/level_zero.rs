//! The part of Level Zero's ABI that allocates, exports and copies memory, under the names of `ze_api.h`.
#![allow(non_camel_case_types, missing_docs, reason = "the names are the header's")]

use std::ffi::c_void;

use ibv_hermit::{Error, Result};

use crate::library::library;

/// A driver, a device, a context, a command list or an event.
pub type Handle = *mut c_void;

/// Declares the structs and the constants, and lists each with its value in C's words for a test.
macro_rules! abi {
    ($(struct $name:ident { $($field:ident: $type:ty),* })* const { $($constant:ident = $value:expr,)* }) => {
        $(
            #[derive(Default)]
            #[repr(C)]
            #[allow(non_snake_case, reason = "the names are the header's")]
            pub struct $name { $(pub $field: $type),* }
        )*
        $(pub const $constant: u32 = $value;)*

        /// Each C expression, with the value that we take it to have.
        pub const FACTS: &[(&str, usize)] = &[
            $((stringify!(sizeof($name)), size_of::<$name>()), $(
                (stringify!(offsetof($name, $field)), std::mem::offset_of!($name, $field)),
                (stringify!(sizeof((($name *)0)->$field)), size_of::<$type>()),
            )*)*
            $((stringify!($constant), $value),)*
        ];
    };
}

abi! {
    struct ze_context_desc_t { stype: u32, pNext: usize, flags: u32 }
    struct ze_command_queue_desc_t { stype: u32, pNext: usize, ordinal: u32, index: u32, flags: u32, mode: u32, priority: u32 }
    struct ze_host_mem_alloc_desc_t { stype: u32, pNext: usize, flags: u32 }
    struct ze_device_mem_alloc_desc_t { stype: u32, pNext: usize, flags: u32, ordinal: u32 }
    struct ze_external_memory_export_desc_t { stype: u32, pNext: usize, flags: u32 }
    struct ze_external_memory_export_fd_t { stype: u32, pNext: usize, flags: u32, fd: i32 }
    struct ze_memory_allocation_properties_t { stype: u32, pNext: usize, r#type: u32, id: u64, pageSize: u64 }
    const {
        ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY = 0x7000_0002,
        ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY = 0x7000_0003,
        ZE_RESULT_ERROR_UNINITIALIZED = 0x7800_0001,
        ZE_RESULT_ERROR_UNSUPPORTED_FEATURE = 0x7800_0003,
        ZE_RESULT_ERROR_UNSUPPORTED_SIZE = 0x7800_0009,
        ZE_INIT_FLAG_GPU_ONLY = 1,
        ZE_STRUCTURE_TYPE_CONTEXT_DESC = 0xd,
        ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC = 0xe,
        ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC = 0x15,
        ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC = 0x16,
        ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES = 0x17,
        ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC = 0x18,
        ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD = 0x1a,
        ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS = 1,
        ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF = 2,
    }
}

#[allow(non_snake_case, reason = "the names are the header's")]
mod calls {
    use super::*;

    library! {
        LevelZero, level_zero, "libze_loader.so.1",
        "install Level Zero and Intel's driver for it (Debian: `apt install libze1 libze-intel-gpu1`)",
        fn zeInit(u32) -> u32;
        fn zeDriverGet(*mut u32, *mut Handle) -> u32;
        fn zeDeviceGet(Handle, *mut u32, *mut Handle) -> u32;
        fn zeContextCreate(Handle, *const ze_context_desc_t, *mut Handle) -> u32;
        fn zeContextDestroy(Handle) -> u32;
        fn zeCommandListCreateImmediate(Handle, Handle, *const ze_command_queue_desc_t, *mut Handle) -> u32;
        fn zeCommandListAppendMemoryCopy(Handle, *mut u8, *const u8, usize, Handle, u32, *mut Handle) -> u32;
        fn zeCommandListDestroy(Handle) -> u32;
        fn zeMemAllocHost(Handle, *const ze_host_mem_alloc_desc_t, usize, usize, *mut *mut u8) -> u32;
        fn zeMemAllocDevice(Handle, *const ze_device_mem_alloc_desc_t, usize, usize, Handle, *mut *mut u8) -> u32;
        fn zeMemAllocShared(Handle, *const ze_device_mem_alloc_desc_t, *const ze_host_mem_alloc_desc_t, usize, usize, Handle, *mut *mut u8) -> u32;
        fn zeMemGetAllocProperties(Handle, *const u8, *mut ze_memory_allocation_properties_t, *mut Handle) -> u32;
        fn zeMemGetAddressRange(Handle, *const u8, *mut *mut u8, *mut usize) -> u32;
        fn zeMemFree(Handle, *mut u8) -> u32;
    }
}

pub(crate) use self::calls::{LevelZero, level_zero};
