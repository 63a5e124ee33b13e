//! `mr_reg_time`: how long `ibv_reg_mr` and `ibv_dereg_mr` take.

use alloc::vec::Vec;
use alloc::{format, vec};
use core::{hint, iter};

use hermit_perftest_common::stats::{Distribution, Samples};
use hermit_perftest_common::values::{number, set, size};
use ibv_hermit::fallible::reserved;
use ibv_hermit::platform::Cycles;
use ibv_hermit::{Access, Buffer, Device, Error, ProtectionDomain};
use ibv_hermit_stream::{Named, named};
use serde::Serialize;

use crate::failure::{Failure, Result};
use crate::flags::{Flag, Tool, switch, value};
use crate::machine::{LEAST_ARENA, PAGE, timed, with_fresh_pages};
use crate::report::{Report, or_dash};

const LARGEST_OF_SWEEP: u32 = 64 << 20;
const DEFAULT_BUDGET: u32 = 256 << 20;
/// What `malloc` promises.
const HEAP_ALIGNMENT: usize = 16;
/// A region's handle, its two samples and the device's record of it.
const BYTES_PER_REGION: usize = 256;
/// Kept free while buffers are taken, since the device and the report allocate too.
const SPARE_MEMORY: usize = 4 << 20;
const ENOMEM: i32 = 12;
const ACCESS: Access = Access::LOCAL_WRITE.union(Access::REMOTE_WRITE);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Memory {
    Heap,
    Pages,
}

impl Named for Memory {
    const NAMES: &[(&str, Self)] = &[("heap", Self::Heap), ("pages", Self::Pages)];
}

#[derive(Clone, Debug)]
pub struct Options {
    count: u32,
    size: u32,
    memory: Memory,
    sweep: bool,
    budget: Option<u32>,
}

impl Default for Options {
    fn default() -> Self {
        Self { count: 1000, size: 32, memory: Memory::Heap, sweep: false, budget: None }
    }
}

impl Tool for Options {
    const NAME: &str = "mr_reg_time";
    const ABOUT: &str = "Times ibv_reg_mr and ibv_dereg_mr.";
    const HAS_PEER: bool = false;
    const SENDS: bool = false;

    #[rustfmt::skip]
    fn flags() -> Vec<Flag<Self>> {
        vec![
            value("n buffers", "N", "Buffers, all registered at once (1000)",
                |o, v| set(&mut o.count, number(v, 1..=1_000_000u32))),
            value("s size", "BYTES", "Size of each (32)",
                |o, v| set(&mut o.size, size(v))),
            value("m memory", "KIND", "heap (the default), or pages for fresh ones",
                |o, v| set(&mut o.memory, named::<Memory>(v))),
            switch("a all", "Double the size up to 64 MiB, with as many of the buffers as fit",
                |o| o.sweep = true),
            value("budget", "BYTES", "With -a: the memory that the buffers must fit in (256M)",
                |o, v| set(&mut o.budget, size(v))),
        ]
    }

    fn check(&self) -> core::result::Result<(), alloc::string::String> {
        match (self.sweep, self.budget) {
            (false, Some(_)) => Err("--budget needs -a".into()),
            (true, _) if self.size > LARGEST_OF_SWEEP => Err("-a ends at 64M; lower -s".into()),
            (true, Some(budget)) if budget < LARGEST_OF_SWEEP => {
                Err("--budget must hold one buffer of 64M".into())
            }
            _ => Ok(()),
        }
    }
}

impl Options {
    fn sizes(&self) -> impl Iterator<Item = usize> {
        let next = |size: &u32| (self.sweep && *size <= LARGEST_OF_SWEEP / 2).then(|| size * 2);
        iter::successors(Some(self.size), next).map(|size| size as usize)
    }

    fn stride(&self, size: usize) -> usize {
        size.next_multiple_of(if self.memory == Memory::Pages { PAGE } else { HEAP_ALIGNMENT })
    }

    fn buffers_of(&self, size: usize) -> usize {
        let fitting = self.budget.unwrap_or(DEFAULT_BUDGET) as usize / self.stride(size);
        (self.count as usize).min(if self.sweep { fitting } else { usize::MAX })
    }

    pub fn memory_needed(&self) -> u64 {
        let buffers = self.sizes().map(|size| self.buffers_of(size) * self.stride(size));
        let least = if self.memory == Memory::Pages { LEAST_ARENA } else { 0 };
        (buffers.fold(least, usize::max) + self.count as usize * BYTES_PER_REGION + SPARE_MEMORY)
            as u64
    }
}

/// All calls of one function at one size.
#[derive(Serialize)]
struct Calls {
    total_cycles: Cycles,
    total_msec: f64,
    cycles: Distribution,
    msec: Distribution,
}

impl Calls {
    fn new(mut samples: Samples, hz: u64) -> Self {
        samples.sort(|| {});
        let total_cycles = samples.each().iter().sum();
        let per_msec = hz as f64 / 1e3;
        let scaled = |divisor| samples.distribution(divisor).expect("there is a buffer");
        let total_msec = total_cycles as f64 / per_msec;
        Self { total_cycles, total_msec, cycles: scaled(1.0), msec: scaled(per_msec) }
    }
}

#[derive(Serialize)]
struct Row {
    size: usize,
    buffers: usize,
    reg: Calls,
    dereg: Calls,
}

#[derive(Serialize)]
struct Results {
    memory: &'static str,
    cycles_per_second: u64,
    timer_cycles: Cycles,
    rows: Vec<Row>,
}

pub fn run<D: Device>(options: &Options, report: &mut Report<'_, D>) -> Result<()> {
    let clock = report.context().device();
    let pd = report.context().create_pd()?;
    let empty_bracket = |_| timed(clock, || ()).1;
    let mut results = Results {
        memory: options.memory.name(),
        cycles_per_second: clock.hz(),
        timer_cycles: (0..100).map(empty_bracket).min().unwrap_or(0),
        rows: Vec::new(),
    };
    report.banner(match options.memory {
        Memory::Heap => "buffers from the heap",
        Memory::Pages => "buffers from fresh pages",
    });
    report
        .line(&format!("Each figure includes {} cycles of the timer's own.", results.timer_cycles));
    report.line(&format!(
        "{:>9} {:>8}  {:<12} {:<6} {:>14} {:>12} {:>12} {:>12} {:>12} {:>12}",
        "#bytes", "#buffers", "call", "unit", "total", "min", "median", "99%", "99.9%", "max"
    ));
    for size in options.sizes() {
        let row = measure_what_fits(options, size, &pd, clock)?;
        print(&row, report);
        results.rows.push(row);
        report.results(&results);
    }
    Ok(())
}

fn print<D: Device>(row: &Row, report: &Report<'_, D>) {
    for (name, calls) in [("ibv_reg_mr", &row.reg), ("ibv_dereg_mr", &row.dereg)] {
        let units = [
            ("cycles", 0, calls.total_cycles as f64, calls.cycles),
            ("msec", 6, calls.total_msec, calls.msec),
        ];
        for (unit, digits, total, each) in units {
            let figures = [Some(each.min), Some(each.median), each.p99, each.p99_9, Some(each.max)];
            let figures =
                figures.map(|figure| format!(" {:>12}", or_dash(figure, digits))).concat();
            let Row { size, buffers, .. } = row;
            report.line(&format!(
                "{size:>9} {buffers:>8}  {name:<12} {unit:<6} {total:>14.digits$}{figures}"
            ));
        }
    }
}

/// A sweep halves the count until the heap, or the memory that may be pinned, suffices.
fn measure_what_fits<D: Device>(
    options: &Options,
    size: usize,
    pd: &ProtectionDomain<D>,
    clock: &D,
) -> Result<Row> {
    let mut count = options.buffers_of(size);
    loop {
        match measure(options.memory, count, size, pd, clock) {
            Err(Error::OutOfMemory { .. } | Error::System { errno: ENOMEM, .. })
                if options.sweep && count > 1 =>
            {
                count /= 2
            }
            outcome => return outcome.map_err(Failure::Verbs),
        }
    }
}

fn measure<D: Device>(
    memory: Memory,
    count: usize,
    size: usize,
    pd: &ProtectionDomain<D>,
    clock: &D,
) -> ibv_hermit::Result<Row> {
    let spare = hint::black_box(reserved::<u8>(SPARE_MEMORY + count * BYTES_PER_REGION / 2)?);
    let time_calls = |buffers: &mut dyn Iterator<Item = Buffer>| {
        drop(spare);
        let [mut reg, mut dereg] =
            [Samples::new(Some(count as u64))?, Samples::new(Some(count as u64))?];
        let mut regions = reserved(count)?;
        for buffer in buffers {
            let (region, cycles) = timed(clock, || pd.register(buffer, ACCESS));
            regions.push(region?);
            reg.record(cycles);
        }
        for region in regions {
            // The buffer is freed outside the timed section.
            let (_buffer, cycles) = timed(clock, || region.deregister());
            dereg.record(cycles);
        }
        let [reg, dereg] = [reg, dereg].map(|samples| Calls::new(samples, clock.hz()));
        Ok(Row { size, buffers: count, reg, dereg })
    };
    if memory == Memory::Pages {
        #[expect(unsafe_code)]
        // SAFETY: a row holds no buffer.
        return unsafe { with_fresh_pages(count, size, time_calls) };
    }
    let mut buffers = reserved(count)?;
    for _ in 0..count {
        let mut buffer = Buffer::aligned(size, HEAP_ALIGNMENT)?;
        // Touches every page, so that the buffer is like used memory and takes no page fault.
        buffer.as_mut_slice().iter_mut().step_by(PAGE).for_each(|byte| *byte = 1);
        buffers.push(buffer);
    }
    time_calls(&mut buffers.into_iter())
}
