//! Memory of an Intel GPU, through Level Zero.

use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use ibv_hermit::dmabuf::{DmaBuf, GpuCopies, GpuRequest, MemoryKind};

use crate::level_zero::*;

const PAGE: usize = 4096;
const NO_GPU: &str = "Level Zero finds no GPU; it takes an Intel GPU, its driver (Debian: libze-intel-gpu1), and the group render";
/// The handle of memory that is not exported.
const NO_HANDLE: i32 = -1;

/// Makes a call of Level Zero, and names it if it fails.
macro_rules! call {
    ($library:expr, $name:ident($($argument:expr),*)) => {
        check(stringify!($name), ($library.$name)($($argument),*))
    };
}

fn check(call: &str, result: u32) -> Result<(), String> {
    let reason = match result {
        0 => return Ok(()),
        ZE_RESULT_ERROR_UNINITIALIZED => return Err(NO_GPU.into()),
        ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY
        | ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY
        | ZE_RESULT_ERROR_UNSUPPORTED_SIZE => "; try a smaller size",
        ZE_RESULT_ERROR_UNSUPPORTED_FEATURE => "; the driver cannot export such memory, so try -R",
        _ => "",
    };
    Err(format!("{call} failed with {result:#x}{reason}"))
}

/// Asks for a count, and then for so many handles.
fn list(ask: impl Fn(*mut u32, *mut Handle) -> Result<(), String>) -> Result<Vec<Handle>, String> {
    let mut count = 0;
    ask(&mut count, null_mut())?;
    let mut handles = vec![null_mut(); count as usize];
    ask(&mut count, handles.as_mut_ptr()).map(|()| handles)
}

/// What has been made so far. The rest is null.
struct Allocation {
    library: &'static LevelZero,
    context: Handle,
    commands: Handle,
    start: *mut u8,
    len: usize,
}

// SAFETY: Level Zero's objects belong to no thread, and only the one `Copies` uses the command list.
unsafe impl Send for Allocation {}
// SAFETY: as above.
unsafe impl Sync for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        let Self { library, context, commands, start, .. } = *self;
        // SAFETY: each was made for this value alone. An exported descriptor is the driver's to close.
        unsafe {
            (!start.is_null()).then(|| (library.zeMemFree)(context, start));
            (!commands.is_null()).then(|| (library.zeCommandListDestroy)(commands));
            (!context.is_null()).then(|| (library.zeContextDestroy)(context));
        }
    }
}

impl Allocation {
    /// # Safety
    /// The device is one of the driver's.
    unsafe fn new(
        library: &'static LevelZero,
        (driver, device): (Handle, Handle),
        request: GpuRequest,
    ) -> Result<Self, String> {
        let mut this = Self {
            library,
            context: null_mut(),
            commands: null_mut(),
            start: null_mut(),
            len: request.len,
        };
        let export = ze_external_memory_export_desc_t {
            stype: ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_DESC,
            flags: ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
            ..Default::default()
        };
        let next = if request.is_exported { (&raw const export).expose_provenance() } else { 0 };
        let on_host = ze_host_mem_alloc_desc_t {
            stype: ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC,
            ..Default::default()
        };
        let on_device = ze_device_mem_alloc_desc_t {
            stype: ZE_STRUCTURE_TYPE_DEVICE_MEM_ALLOC_DESC,
            pNext: next,
            ..Default::default()
        };
        let context =
            ze_context_desc_t { stype: ZE_STRUCTURE_TYPE_CONTEXT_DESC, ..Default::default() };
        let queue = ze_command_queue_desc_t {
            stype: ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
            mode: ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS,
            ..Default::default()
        };
        let (len, start) = (request.len.next_multiple_of(PAGE), &raw mut this.start);
        // SAFETY: the caller's promise, and every pointer is to a local.
        unsafe {
            call!(library, zeContextCreate(driver, &context, &mut this.context))?;
            call!(
                library,
                zeCommandListCreateImmediate(this.context, device, &queue, &mut this.commands)
            )?;
            match request.kind {
                MemoryKind::Host => call!(
                    library,
                    zeMemAllocHost(
                        this.context,
                        &ze_host_mem_alloc_desc_t { pNext: next, ..on_host },
                        len,
                        PAGE,
                        start
                    )
                ),
                MemoryKind::Shared => call!(
                    library,
                    zeMemAllocShared(this.context, &on_device, &on_host, len, PAGE, device, start)
                ),
                _ => call!(
                    library,
                    zeMemAllocDevice(this.context, &on_device, len, PAGE, device, start)
                ),
            }?;
        }
        Ok(this)
    }

    fn export(&self) -> Result<i32, String> {
        let mut export = ze_external_memory_export_fd_t {
            stype: ZE_STRUCTURE_TYPE_EXTERNAL_MEMORY_EXPORT_FD,
            flags: ZE_EXTERNAL_MEMORY_TYPE_FLAG_DMA_BUF,
            pNext: 0,
            fd: NO_HANDLE,
        };
        let mut properties = ze_memory_allocation_properties_t {
            stype: ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES,
            pNext: (&raw mut export).expose_provenance(),
            ..Default::default()
        };
        let mut base = null_mut();
        // SAFETY: the allocation is live, and every other pointer is to a local.
        unsafe {
            call!(
                self.library,
                zeMemGetAllocProperties(self.context, self.start, &mut properties, &mut null_mut())
            )?;
            call!(self.library, zeMemGetAddressRange(self.context, self.start, &mut base, &mut 0))?;
        }
        // The dma-buf starts at the base, which differs only for a part of a pool.
        if export.fd < 0 || base != self.start {
            return Err("the driver gave this memory no dma-buf of its own, so try -R".into());
        }
        Ok(export.fd)
    }
}

struct Copies(Arc<Allocation>);

impl Copies {
    /// `ends` makes the target and the source from the address of `offset`. The other one has `len` bytes.
    unsafe fn copy(
        &self,
        offset: usize,
        len: usize,
        ends: impl FnOnce(*mut u8) -> (*mut u8, *const u8),
    ) -> Result<(), String> {
        let Allocation { library, commands, start, len: whole, .. } = *self.0;
        assert!(offset <= whole && len <= whole - offset, "the range is outside the allocation");
        let (to, from) = ends(start.wrapping_add(offset));
        // SAFETY: the caller's promise and the check. The list is synchronous, so the copy ends here.
        unsafe {
            call!(
                library,
                zeCommandListAppendMemoryCopy(commands, to, from, len, null_mut(), 0, null_mut())
            )
        }
    }
}

impl GpuCopies for Copies {
    fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), String> {
        // SAFETY: the other end is a slice.
        unsafe { self.copy(offset, bytes.len(), |own| (own, bytes.as_ptr())) }
    }

    fn read(&self, offset: usize, out: &mut [u8]) -> Result<(), String> {
        // SAFETY: the other end is a slice.
        unsafe { self.copy(offset, out.len(), |own| (out.as_mut_ptr(), own)) }
    }
}

/// As [`MemorySource::allocate_on_gpu`](ibv_hermit::dmabuf::MemorySource::allocate_on_gpu). GPUs count through all drivers.
pub fn allocate_on_gpu(request: GpuRequest) -> Result<(DmaBuf, Box<dyn GpuCopies>), String> {
    let library = level_zero().map_err(|error| error.to_string())?;
    let mut gpus = Vec::new();
    // SAFETY: each list has the room that its count says, and each device goes with its driver.
    let allocation = unsafe {
        call!(library, zeInit(ZE_INIT_FLAG_GPU_ONLY))?;
        for driver in list(|count, out| call!(library, zeDriverGet(count, out)))? {
            let devices = list(|count, out| call!(library, zeDeviceGet(driver, count, out)))?;
            gpus.extend(devices.into_iter().map(|device| (driver, device)));
        }
        let gpu = gpus.get(request.gpu as usize).ok_or_else(|| match gpus.len() {
            0 => NO_GPU.into(),
            count => {
                format!("there is no GPU {}; Level Zero finds {count}, counted from 0", request.gpu)
            }
        })?;
        Arc::new(Allocation::new(library, *gpu, request)?)
    };
    let handle = if request.is_exported { allocation.export()? } else { NO_HANDLE };
    let start = NonNull::new(allocation.start).ok_or("Level Zero gave no memory")?;
    // SAFETY: the allocation owns the memory and its descriptor.
    let dmabuf = unsafe {
        DmaBuf::from_descriptor(
            handle,
            NonNull::slice_from_raw_parts(start, request.len),
            allocation.clone(),
        )
    };
    Ok((dmabuf, Box::new(Copies(allocation))))
}
