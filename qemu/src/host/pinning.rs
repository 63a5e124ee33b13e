//! Pins each virtual CPU, and QEMU's I/O thread, to a CPU of the host.

use std::fs::File;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hermit_perftest_outputs::WrongUsage;
use rustix::io::Errno;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_setaffinity};
use serde::{Deserialize, Serialize};

use super::sysfs::{names_in, own_property, path, text};
use crate::terminal::streams::eprint;

/// How long QEMU may take to start its vCPU threads.
const THREAD_TIMEOUT: Duration = Duration::from_secs(30);
const CPUS: &str = "sys/devices/system/cpu";

/// Reads the kernel's notation, such as `2,4-6`.
fn parse_list(list: &str) -> Option<Vec<usize>> {
    let number = |digits: &str| digits.parse().ok().filter(|&cpu: &usize| cpu < CpuSet::MAX_CPU);
    let mut cpus = Vec::new();
    for part in list.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        cpus.extend(Some(number(first)?..=number(last)?).filter(|range| !range.is_empty())?);
    }
    Some(cpus)
}

/// The value of `--pin`.
#[derive(Clone, Serialize, Deserialize)]
pub enum Pin {
    /// Leave the virtual CPUs to the host's scheduler.
    Nowhere,
    /// A core each, on the card's NUMA node if it has one.
    Auto,
    /// These host CPUs, in the order of the virtual CPUs.
    To(Vec<usize>),
}

impl Pin {
    /// For each of two hosts whose guests have `count` virtual CPUs. A list twice as long has the
    /// server's and then the client's.
    pub(crate) fn for_two_hosts(&self, count: usize) -> [Self; 2] {
        match self {
            Self::To(cpus) if cpus.len() == 2 * count => {
                [0, count].map(|at| Self::To(cpus[at..][..count].into()))
            }
            _ => [self.clone(), self.clone()],
        }
    }
}

impl FromStr for Pin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "none" => Ok(Self::Nowhere),
            "auto" => Ok(Self::Auto),
            _ => parse_list(text)
                .map(Self::To)
                .ok_or("expected host CPUs such as 2 or 4,6-7, or auto or none"),
        }
    }
}

impl std::fmt::Display for Pin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Nowhere => f.write_str("none"),
            Self::Auto => f.write_str("auto"),
            Self::To(cpus) => f.write_str(&joined(cpus)),
        }
    }
}

fn joined(cpus: &[usize]) -> String {
    Vec::from_iter(cpus.iter().map(usize::to_string)).join(",")
}

/// The host's CPU for each virtual one; none if they are not pinned.
#[derive(Default)]
pub struct Pinning {
    cpus: Vec<usize>,
    /// Where QEMU's other threads run. Its main thread moves every frame of a virtio card.
    io_cpu: Option<usize>,
    /// Lock files that keep another run, such as this one's peer, from choosing the same cores.
    _locks: Arc<Vec<File>>,
}

/// The first CPU of the core that `cpu` is a thread of.
fn core_of(cpu: usize) -> usize {
    let siblings = text(path(CPUS).join(format!("cpu{cpu}/topology/thread_siblings_list")));
    parse_list(&siblings).map_or(cpu, |siblings| siblings[0])
}

fn lock_core(cpu: usize) -> Option<File> {
    let folder = File::open(path(CPUS).join(format!("cpu{}", core_of(cpu)))).ok()?;
    folder.try_lock().ok().map(|()| folder)
}

fn cpus_in(file: impl AsRef<Path>) -> Option<Vec<usize>> {
    parse_list(&text(path(file)))
}

impl Pinning {
    /// For one guest with `count` virtual CPUs, whose card is on this NUMA node.
    pub(crate) fn choose(pin: &Pin, count: usize, node: Option<u32>) -> Result<Self> {
        match pin {
            Pin::Nowhere => Ok(Self::default()),
            Pin::Auto => Ok(Self::free_cores(count, node).unwrap_or_else(|| {
                eprint(
                    "note: too few free cores near the card, so the guest is not pinned; see --pin",
                );
                Self::default()
            })),
            Pin::To(cpus) => {
                Self::given(cpus, count, &format!("each of the guest's {count} (--cpus)"))
            }
        }
    }

    /// For two guests with `count` virtual CPUs and an I/O thread each. `Auto` pins nothing unless
    /// each thread can have a core, and prefers cores of one NUMA node.
    pub(crate) fn for_pair(pin: &Pin, count: usize) -> Result<[Arc<Self>; 2]> {
        let total = 2 * (count + 1);
        let all = match pin {
            Pin::Nowhere => None,
            Pin::Auto => {
                let nodes = cpus_in("sys/devices/system/node/online").unwrap_or_default();
                let nodes = nodes.into_iter().rev().map(|node| Some(node as u32));
                nodes.chain([None]).find_map(|node| Self::free_cores(total, node))
            }
            Pin::To(cpus) => Some(Self::given(
                cpus,
                total,
                &format!(
                    "each of {total} threads: the server's virtual CPUs, its I/O thread, and then the client's"
                ),
            )?),
        };
        let Some(Self { cpus, _locks, .. }) = all else { return Ok(Default::default()) };
        Ok([0, count + 1].map(|first| {
            Arc::new(Self {
                cpus: cpus[first..first + count].into(),
                io_cpu: Some(cpus[first + count]),
                _locks: _locks.clone(),
            })
        }))
    }

    fn given(cpus: &[usize], count: usize, purpose: &str) -> Result<Self> {
        let online = text(path(CPUS).join("online"));
        let usable = parse_list(&online).unwrap_or_default();
        let distinct = usable.iter().filter(|cpu| cpus.contains(cpu)).count();
        ensure!(
            cpus.len() == count && distinct == count,
            WrongUsage(format!(
                "--pin takes a different CPU for {purpose}, out of this host's {online}"
            ))
        );
        let _locks = Arc::new(cpus.iter().filter_map(|&cpu| lock_core(cpu)).collect());
        Ok(Self { cpus: cpus.into(), io_cpu: None, _locks })
    }

    /// Chooses free cores from the highest down, since a host does its own work on its first CPUs.
    /// On a hybrid CPU the highest are efficiency cores, so only the performance cores count.
    fn free_cores(count: usize, node: Option<u32>) -> Option<Self> {
        let near =
            node.and_then(|node| cpus_in(format!("sys/devices/system/node/node{node}/cpulist")));
        let limits = [near, cpus_in("sys/devices/cpu_core/cpus")];
        let allowed = parse_list(&own_property("status", "Cpus_allowed_list:")?)?;
        let (cpus, locks): (Vec<_>, _) = allowed
            .into_iter()
            .rev()
            .filter(|cpu| limits.iter().flatten().all(|limit| limit.contains(cpu)))
            .filter_map(|cpu| Some((cpu, lock_core(cpu)?)))
            .take(count)
            .unzip();
        (cpus.len() == count).then(|| Self { cpus, io_cpu: None, _locks: Arc::new(locks) })
    }

    /// The conditions that a report lists for it.
    pub(crate) fn conditions(&self) -> impl Iterator<Item = (String, String)> {
        let io_cpu = self.io_cpu.map(|cpu| ("main_thread_cpu".into(), cpu.to_string()));
        self.list().map(|cpus| ("pinned_to".into(), cpus)).into_iter().chain(io_cpu)
    }

    /// The CPU of its I/O, if a pair's guest is pinned.
    pub(crate) fn io_cpu(&self) -> Option<usize> {
        self.io_cpu
    }

    /// The same in words, if a pair's guest is pinned.
    pub(crate) fn describe(&self) -> Option<String> {
        Some(format!("vCPU on CPU {} and I/O on CPU {}", self.list()?, self.io_cpu?))
    }

    /// The CPUs with commas between them, if there are any.
    pub(crate) fn list(&self) -> Option<String> {
        (!self.cpus.is_empty()).then(|| joined(&self.cpus))
    }

    /// The arguments that make QEMU name its threads, so that they can be found and pinned.
    pub(crate) fn qemu_arguments(&self) -> &[&str] {
        if self.cpus.is_empty() { &[] } else { &["-name", "hermit-perftest,debug-threads=on"] }
    }

    /// Pins the threads of a QEMU as they appear, unless it ends first. `helpers` are the processes
    /// that do its I/O with it. The vCPUs before `first_vcpu` stay with the I/O.
    pub(crate) fn apply(&self, qemu: u32, helpers: &[u32], first_vcpu: usize) -> Result<()> {
        let deadline = Instant::now() + THREAD_TIMEOUT;
        if let Some(cpu) = self.io_cpu {
            for &process in helpers.iter().chain([&qemu]) {
                // The main thread goes first, so that the threads that it starts later inherit the CPU.
                pin(process, cpu)?;
                threads_of(process).try_for_each(|thread| pin(thread, cpu))?;
            }
        }
        let is_running = || {
            let state = text(format!("/proc/{qemu}/stat"));
            !state.is_empty() && !state.contains(") Z ")
        };
        for (index, &cpu) in (first_vcpu..).zip(&self.cpus) {
            let thread = loop {
                match vcpu_thread(qemu, index) {
                    Some(thread) => break thread,
                    None if !is_running() => return Ok(()),
                    None => thread::sleep(Duration::from_millis(2)),
                }
                ensure!(
                    Instant::now() < deadline,
                    "QEMU has no thread for CPU {index}; use --pin none"
                );
            };
            pin(thread, cpu)?;
        }
        Ok(())
    }
}

fn pin(thread: u32, cpu: usize) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(cpu);
    match sched_setaffinity(Pid::from_raw(thread as i32), &only) {
        Ok(()) | Err(Errno::SRCH) => Ok(()),
        error => error.with_context(|| format!("this process may not use CPU {cpu}; change --pin")),
    }
}

fn threads_of(process: u32) -> impl Iterator<Item = u32> {
    names_in(format!("/proc/{process}/task")).into_iter().filter_map(|name| name.parse().ok())
}

fn vcpu_thread(qemu: u32, index: usize) -> Option<u32> {
    threads_of(qemu).find(|thread| {
        let name = text(format!("/proc/{qemu}/task/{thread}/comm"));
        // Under emulation, one thread may run all vCPUs.
        name.starts_with(&format!("CPU {index}/")) || name.starts_with("ALL CPUs/")
    })
}
