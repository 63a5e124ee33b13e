//! `mr_reg`: registers one kind of memory, and proves the region through a loopback connection.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};

use hermit_perftest_common::values::{number, set, size};
use ibv_hermit::dmabuf::{GpuCopies, GpuRequest, MemoryKind, MemorySource};
use ibv_hermit::{
    Access, Buffer, Device, Error, MemoryRegion, Operation, Payload, ProtectionDomain,
    RemoteAddress, SendRequest, Status,
};
use ibv_hermit_stream::{Named, named};
use serde::Serialize;

use crate::connection::{Connection, TIMEOUT};
use crate::failure::{Failure, Result};
use crate::flags::{Flag, Tool, switch, value};
use crate::pattern::{self, mr_reg_pattern};
use crate::report::{Port, Report};

/// The most bytes in one write or read, and so the size of the buffer at their other end.
const CHUNK: usize = 1 << 20;
const ACCESS: Access = Access::LOCAL_WRITE.union(Access::REMOTE_WRITE).union(Access::REMOTE_READ);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Memory {
    Malloc,
    Host,
    Device,
    Shared,
}

impl Named for Memory {
    const NAMES: &[(&str, Self)] = &[
        ("malloc", Self::Malloc),
        ("host", Self::Host),
        ("device", Self::Device),
        ("shared", Self::Shared),
    ];
}

#[derive(Clone, Debug)]
pub struct Options {
    pub size: u32,
    memory: Memory,
    pci_device: Option<u32>,
    pub gpu: Option<u32>,
    by_address: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { size: 65536, memory: Memory::Malloc, pci_device: None, gpu: None, by_address: false }
    }
}

impl Tool for Options {
    const NAME: &str = "mr_reg";
    const ABOUT: &str =
        "Registers memory, and proves it by an RDMA write and read through a loopback QP.";
    const HAS_PEER: bool = false;

    #[rustfmt::skip]
    fn flags() -> Vec<Flag<Self>> {
        vec![
            value("m memory", "KIND", "malloc (the default), host, device or shared",
                |o, v| set(&mut o.memory, named::<Memory>(v))),
            value("S size", "BYTES", "Size of the region (65536)",
                |o, v| set(&mut o.size, size(v))),
            value("d pci-device", "N", "With -m device: which PCI device's memory, counted from 0 (0)",
                |o, v| set(&mut o.pci_device, number(v, 0..=255u32))),
            value("gpu", "N", "On Linux: take host, device or shared memory from this Intel GPU, through Level Zero",
                |o, v| set(&mut o.gpu, number(v, 0..=255u32))),
            switch("R by-address", "Use ibv_reg_mr on the address, not ibv_reg_dmabuf_mr on a handle",
                |o| o.by_address = true),
        ]
    }

    fn check(&self) -> core::result::Result<(), String> {
        if self.gpu.is_some() && (self.memory == Memory::Malloc || self.pci_device.is_some()) {
            return Err("--gpu needs -m host, device or shared, and takes the place of -d".into());
        }
        if self.pci_device.is_some() && self.memory != Memory::Device {
            return Err(
                "-d picks the PCI device of -m device; --ib-dev picks the verbs device".into()
            );
        }
        Ok(())
    }
}

impl Options {
    /// `None` for the heap.
    pub fn kind(&self) -> Option<MemoryKind> {
        match self.memory {
            Memory::Malloc => None,
            Memory::Host => Some(MemoryKind::Host),
            Memory::Device => Some(MemoryKind::Device(self.pci_device.unwrap_or(0))),
            Memory::Shared => Some(MemoryKind::Shared),
        }
    }

    pub fn memory_needed(&self) -> u64 {
        let in_ram = matches!(self.memory, Memory::Malloc | Memory::Host);
        CHUNK as u64 + if in_ram { self.size.into() } else { 0 }
    }
}

#[derive(Serialize)]
struct Results {
    memory: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu: Option<u32>,
    size: u32,
    call: &'static str,
    handle: Option<i32>,
    address: u64,
    lkey: u32,
    rkey: u32,
    registration_usec: f64,
    write_verified: bool,
    read_verified: bool,
}

pub fn run<D: Device>(
    options: &Options,
    port: &Port,
    source: &dyn MemorySource,
    report: &mut Report<'_, D>,
) -> Result<()> {
    let gpu = options.gpu.map(|gpu| format!(" of GPU {gpu}")).unwrap_or_default();
    report.banner(&format!("{} bytes of {} memory{gpu}", options.size, options.memory.name()));
    let pd = report.context().create_pd()?;
    let (target, mut results) = register(options, source, &pd, report)?;
    let Results { call, handle, address, lkey, rkey, registration_usec, .. } = results;
    let handle = handle.map(|handle| format!(" handle {handle},")).unwrap_or_default();
    report.line(&format!(
        "Registered by {call} in {registration_usec:.2} usec:{handle} address {address:#x}, lkey {lkey:#x}, rkey {rkey:#x}"
    ));
    let outcome = prove(&target, &pd, port, &mut results, report);
    report.results(&results);
    outcome
}

fn register<D: Device>(
    options: &Options,
    source: &dyn MemorySource,
    pd: &ProtectionDomain<D>,
    report: &Report<'_, D>,
) -> Result<(Target<D>, Results)> {
    let len = options.size as usize;
    let name = options.memory.name();
    let clock = report.context().device();
    let mut copies = None;
    let allocate = |kind| {
        let Some(gpu) = options.gpu else { return source.allocate(kind, len) };
        let (dmabuf, by_gpu) = source.allocate_on_gpu(GpuRequest {
            gpu,
            kind,
            len,
            is_exported: !options.by_address,
        })?;
        copies = Some(by_gpu);
        Ok(dmabuf)
    };
    let dmabuf = options.kind().map(allocate).transpose();
    let dmabuf = dmabuf.map_err(|why| format!("cannot get {len} bytes of {name} memory: {why}"))?;
    let (call, handle, start, region) = match dmabuf {
        Some(dmabuf) if !options.by_address => {
            let handle = Some(dmabuf.handle());
            ("ibv_reg_dmabuf_mr", handle, clock.now(), pd.register_dmabuf(dmabuf, ACCESS))
        }
        other => {
            let buffer =
                other.map_or_else(|| Buffer::new(len), |dmabuf| Ok(dmabuf.into_buffer()))?;
            ("ibv_reg_mr", None, clock.now(), pd.register(buffer, ACCESS))
        }
    };
    let registration_usec = report.seconds(clock.now() - start) * 1e6;
    let region = region.map_err(|error: Error| {
        let other_way =
            if handle.is_some() { "; -R registers it by its address instead" } else { "" };
        format!("{call} refused {len} bytes of {name} memory: {error}{other_way}")
    })?;
    let RemoteAddress { address, key: rkey } = region.remote_address(0);
    let results = Results {
        memory: name,
        gpu: options.gpu,
        size: options.size,
        call,
        handle,
        address,
        lkey: region.sge(0, 0).key,
        rkey,
        registration_usec,
        write_verified: false,
        read_verified: false,
    };
    Ok((Target { region, copies }, results))
}

/// The region under test.
struct Target<D: Device> {
    region: MemoryRegion<D>,
    /// The way to its bytes if they are a GPU's.
    copies: Option<Box<dyn GpuCopies>>,
}

fn prove<D: Device>(
    Target { region, copies }: &Target<D>,
    pd: &ProtectionDomain<D>,
    port: &Port,
    results: &mut Results,
    report: &Report<'_, D>,
) -> Result<()> {
    let context = report.context();
    let size = region.size();
    let [requester, responder] = [(); 2].map(|()| Connection::new(context, pd, port, ACCESS));
    let requester = requester?;
    let responder = responder?;
    requester.connect(&responder.address)?;
    responder.connect(&requester.address)?;

    let chunk = CHUNK.min(port.attributes.max_message as usize);
    let chunks = || (0..size).step_by(chunk).map(|start| (start, chunk.min(size - start)));
    let staging = pd.register(Buffer::new(chunk.min(size))?, Access::LOCAL_WRITE)?;
    let transfer = |what: &str, operation, len: usize| -> Result<()> {
        let payload = Payload::Buffer(staging.sge(0, len as u32));
        requester.qp.post_send([SendRequest::new(0, operation, payload).signalled(true)])?;
        let problem = match requester.next(context.after(TIMEOUT))? {
            Some(completion) if completion.status == Status::Success => return Ok(()),
            Some(completion) => format!("{}", completion.status),
            None => format!("no completion in {} s", TIMEOUT.as_secs()),
        };
        Err(Failure::Plain(format!("the RDMA {what} through the loopback QP failed: {problem}")))
    };

    // Overwrites the region, so that data from an earlier run cannot pass the check.
    match copies {
        None => pattern::fill(region, size, |offset| !mr_reg_pattern(offset)),
        Some(copies) => chunks().try_for_each(|(start, len)| {
            copies.write(
                start,
                &Vec::from_iter((start..start + len).map(|offset| !mr_reg_pattern(offset))),
            )
        })?,
    }
    for (start, len) in chunks() {
        pattern::fill(&staging, len, |offset| mr_reg_pattern(start + offset));
        transfer("write", Operation::Write(region.remote_address(start)), len)?;
    }
    let mut difference = None;
    match copies {
        None => difference = pattern::check(region, size, mr_reg_pattern),
        Some(copies) => {
            for (start, len) in chunks() {
                let mut bytes = vec![0; len];
                copies.read(start, &mut bytes)?;
                difference =
                    difference.or(pattern::first_difference(&bytes, start, mr_reg_pattern));
            }
        }
    }
    if let Some(difference) = difference {
        return Err(format!("the RDMA write did not reach the memory: {difference}").into());
    }
    results.write_verified = true;
    report.line(&format!("RDMA write: {size} bytes verified"));

    for (start, len) in chunks() {
        pattern::fill(&staging, len, |offset| !mr_reg_pattern(start + offset));
        transfer("read", Operation::Read(region.remote_address(start)), len)?;
        if let Some(mut difference) = pattern::check(&staging, len, |at| mr_reg_pattern(start + at))
        {
            difference.offset += start;
            return Err(format!("the RDMA read did not return the memory: {difference}").into());
        }
    }
    results.read_verified = true;
    report.line(&format!("RDMA read: {size} bytes verified"));
    Ok(())
}
