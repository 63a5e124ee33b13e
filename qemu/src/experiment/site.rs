//! Where a comparison runs.

use std::time::Duration;

use anyhow::{Result, bail};
use hermit_perftest_report::Comparison;

use crate::session::Transcript;
use crate::spec::{Idle, System, Workload};

/// The properties of a site that decide the columns and their flags.
#[derive(Clone, Copy)]
pub struct Traits {
    /// The policy of the first Hermit column.
    pub idle: Idle,
    /// Whether Hermit uses the software device, so that the link's floor can be measured.
    pub has_floor: bool,
    /// Whether the ends are real machines. Those run a native Linux too, and moving their card
    /// between systems is slow.
    pub is_on_hosts: bool,
    /// Whether both ends have a card that stock perftest knows, and not soft-RoCE.
    pub is_on_cards: bool,
}

/// What a column runs on.
#[derive(Clone, Copy)]
pub struct Seat {
    pub system: System,
    /// Whether it is the second column of a self-check. That gets guests of its own, as another
    /// system would.
    pub is_twin: bool,
}

/// The sizes that a system needs, in MiB.
pub struct Footprint {
    pub least_memory: u64,
    pub image: f64,
}

/// Two ends that can run each of the systems.
pub trait Site {
    fn traits(&self) -> Traits;

    /// Adds its conditions and caveats. Returns the warnings that should not wait for the report.
    fn describe(&self, comparison: &mut Comparison) -> Result<Vec<String>>;

    /// Prepares the site. Called before the first test.
    fn open(&mut self, seats: &[Seat]) -> Result<()>;

    /// Runs a command at both ends. It fails with [`Hung`](crate::session::Hung) after `silence`.
    fn run(
        &mut self,
        seat: Seat,
        workload: &Workload,
        silence: Duration,
    ) -> Result<[Transcript; 2]>;

    /// Gives the seat's next run fresh guests. Returns whether more can be run.
    fn reboot(&mut self, seat: Seat) -> bool;

    /// The time from a client's power-on to the result of `workload`, with its server up already.
    fn time_boot(&mut self, _system: System, _workload: &Workload) -> Result<Duration> {
        bail!("only guests on this host can be timed at boot")
    }

    /// Finds the least memory with which `workload` succeeds. `boot_time` is how long that takes.
    fn footprint(
        &mut self,
        _system: System,
        _workload: &Workload,
        _boot_time: Duration,
    ) -> Result<Footprint> {
        bail!("only guests on this host can be sized")
    }

    /// Cleans up. Called after the last test, or after a failure.
    fn close(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Our version, our commit and Hermit's kernel, for a report.
pub fn describe_hermit() -> String {
    let commit =
        option_env!("SOURCE_COMMIT").map(|it| format!(" (commit {it})")).unwrap_or_default();
    let kernel = hermit_image_builder::kernel_version();
    format!(
        "hermit-perftest {}{commit}, hermit-kernel {kernel} with our patches",
        env!("CARGO_PKG_VERSION")
    )
}

/// Returns warnings if a host is too small or too busy for `cpus` virtual CPUs. Each needs a second
/// core for QEMU's I/O thread.
pub fn crowding(host: &str, cores: usize, load: f64, cpus: usize) -> Vec<String> {
    let wanted = 2 * cpus;
    let is_short = cores < wanted;
    let is_loaded =
        load >= 0.5 && cores as f64 - load < wanted as f64 || load >= cores as f64 / 2.0;
    let short = is_short.then(|| {
        format!(
            "{host} is short of cores ({cores} of {wanted}), so a polling guest's tail shows its scheduler."
        )
    });
    let loaded = is_loaded.then(|| format!("{host} was busy (load {load:.1}), so expect noise."));
    short.into_iter().chain(loaded).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_or_busy_host_gets_a_warning() {
        let found = |cores, load| {
            let text = crowding("It", cores, load, 2).concat();
            (text.contains("short of cores"), text.contains("busy"))
        };
        assert_eq!([found(2, 0.1), found(2, 1.5)], [(true, false), (true, true)]);
        assert_eq!([found(4, 0.2), found(32, 3.0)], [(false, false); 2]);
        assert_eq!([found(4, 1.0), found(32, 20.0)], [(false, true); 2]);
    }
}
