//! The machine that the launcher runs on.

pub mod apt;
pub mod cache;
pub mod libraries;
pub mod pinning;
pub(crate) mod port;
pub mod process;
pub(crate) mod signals;
pub mod sysfs;
pub(crate) mod vfio;

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use hermit_perftest_report::Idle;
use procfs::{CpuInfo, Current, CurrentSI, KernelStats};

/// The cores that this process may use.
pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// How many cores are busy. That is the load average, unless a look at the CPUs shows less: the
/// average remembers a build for minutes after it has ended.
pub fn load() -> f64 {
    let average = f64::from(rustix::system::sysinfo().loads[0] as u32) / 65536.0;
    if average < 0.5 { average } else { busy_cores().map_or(average, |busy| busy.min(average)) }
}

fn busy_cores() -> Option<f64> {
    let busy_ms = || {
        let time = KernelStats::current().ok()?.total;
        Some(time.user_ms() + time.nice_ms() + time.system_ms() + time.softirq_ms()?)
    };
    let start = Instant::now();
    let before = busy_ms()?;
    thread::sleep(Duration::from_millis(200));
    Some(busy_ms()?.saturating_sub(before) as f64 / 1e3 / start.elapsed().as_secs_f64())
}

/// For how long KVM polls before it lets a halted CPU sleep. A wait that is shorter is really a spin.
pub fn kvm_halt_poll_ns() -> Option<String> {
    Some(sysfs::text("/sys/module/kvm/parameters/halt_poll_ns")).filter(|ns| !ns.is_empty())
}

/// The name and the release of the host's distribution.
pub fn distribution() -> String {
    let release = sysfs::text("/etc/os-release");
    let name = release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME="));
    name.map_or("Linux", |name| name.trim_matches('"')).into()
}

/// The host's total memory, in MiB.
pub fn memory_mib() -> u64 {
    let system = rustix::system::sysinfo();
    (system.totalram * u64::from(system.mem_unit)) >> 20
}

/// The model name of the host's CPU.
pub fn cpu_model() -> String {
    let info = CpuInfo::current().ok();
    info.as_ref().and_then(|info| info.model_name(0)).unwrap_or("unknown CPU").into()
}

/// The governors of the CPUs' frequency, each once. A virtual machine usually has none.
pub fn governors() -> Option<String> {
    const POLICIES: &str = "/sys/devices/system/cpu/cpufreq";
    let governor = |policy| sysfs::text(format!("{POLICIES}/{policy}/scaling_governor"));
    let all = sysfs::names_in(POLICIES).into_iter().map(governor).filter(|name| !name.is_empty());
    BTreeSet::from_iter(all).into_iter().reduce(|list, name| format!("{list}, {name}"))
}

/// A spinning guest needs a core for its vCPU and one for QEMU's I/O thread. With fewer, the two
/// take turns in time slices of milliseconds, and those become the tail of the latency.
pub fn idle_policy(cores: usize, load: impl FnOnce() -> f64, guests: usize) -> Idle {
    if are_free(cores, load, 2 * guests) { Idle::Spin } else { Idle::Halt }
}

fn are_free(cores: usize, load: impl FnOnce() -> f64, count: usize) -> bool {
    cores.checked_sub(count).is_some_and(|spare| spare as f64 >= load().round())
}

/// Whether this many cores are free.
pub fn has_spare_cores(count: usize) -> bool {
    are_free(cores(), load, count)
}

/// The rate of the time-stamp counter, which guests share with the host.
pub fn tsc_khz() -> u64 {
    ibv_hermit_linux::cycles_per_second() / 1000
}

/// Polls `done`, and returns whether it became true before the timeout.
pub(crate) fn wait_until(timeout: Duration, mut done: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + timeout;
    while !done() {
        if Instant::now() > deadline {
            return false;
        }
        thread::sleep(Duration::from_millis(25));
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guests_spin_only_with_two_spare_cores_each() {
        assert_eq!(idle_policy(2, || 0.0, 2), Idle::Halt);
        assert_eq!(idle_policy(2, || 0.2, 1), Idle::Spin);
        assert_eq!(idle_policy(4, || 0.3, 2), Idle::Spin);
        assert_eq!(idle_policy(8, || 5.0, 2), Idle::Halt);
    }
}
