//! The Hermit-specific parts of the program.

use std::time::Duration;

use hermit_perftest_bench::options::Options;
use hermit_perftest_common::Console;
use hermit_perftest_launch::{Job, SELF_TEST, Settings};
use ibv_hermit::Context;
use ibv_hermit_hal::tcp::Tcp;
use ibv_hermit_system::{Address, PolledDevice, Setup, SystemDevice};

use crate::{Refusal, not_opened, self_test, wrong_usage};

/// Runs the command if it is the self-test. Returns `None` for any other command.
pub fn run_own(
    _settings: &[String],
    command: &[String],
    console: &dyn Console,
) -> Option<Result<u8, Refusal>> {
    let (_, arguments) = command.split_first().filter(|(name, _)| *name == SELF_TEST)?;
    Some(self_test::run(arguments, console).map(|()| 0).map_err(wrong_usage))
}

pub fn read_file(_name: &str) -> Result<Vec<u8>, String> {
    Err("a guest has no files; give --config the node's JSON itself, or let the launcher carry the file in".into())
}

/// Runs `test` where `--pin_cores` or `--numa_node` asks.
pub fn on_chosen_cpu<T: Send>(
    options: &Options,
    test: impl FnOnce() -> T + Send,
) -> Result<T, String> {
    if options.numa_node().is_some_and(|node| node > 0) {
        return Err(
            "--numa_node: Hermit knows only node 0; the launcher's --pin chooses the host's CPUs"
                .into(),
        );
    }
    match options.pinned_cpus().first() {
        Some(&cpu) => ibv_hermit_system::run_on_cpu(cpu, test)
            .map_err(|cause| format!("--pin_cores: {cause}")),
        None => Ok(test()),
    }
}

/// The CPU of each thread.
fn cpus_of(options: &Options) -> Vec<usize> {
    let cpu = |thread| options.pinned_cpus().get(thread).copied().unwrap_or(thread);
    (0..options.threads()).map(cpu).collect()
}

/// As [`Threads::run`](hermit_perftest_bench::Threads::run).
pub fn run_threads(
    options: &Options,
    work: &(dyn Fn(usize) + Sync),
    own: &mut dyn FnMut(),
) -> Result<(), String> {
    ibv_hermit_platform::run_beside(&cpus_of(options)[1..], &|index| work(index + 1), own)
}

/// A software device answers its peer only while its thread is in a call such as this.
pub fn rest(context: &Context<SystemDevice>) {
    context.idle(context.after(Duration::from_millis(10)));
}

pub struct Device(PolledDevice, Option<Context<SystemDevice>>);

impl Device {
    pub fn open(settings: &Settings, job: &Job, console: &dyn Console) -> Result<Self, Refusal> {
        settings.check_for(job).map_err(wrong_usage)?;
        let leases = settings.dhcp && job.has_peer();
        let address = match settings.gateway {
            gateway if leases => Address::Dhcp { gateway },
            // That gateway belongs to the lease's network.
            Some(_) if settings.dhcp => {
                Address::Fixed(Settings::default().ip_config(None).map_err(wrong_usage)?)
            }
            _ => Address::Fixed(settings.ip_config(job.server()).map_err(wrong_usage)?),
        };
        let mut setup = Setup::new(address, settings.idle);
        setup.trace_hca = settings.trace_hca;
        setup.ethernet_mtu = settings.ethernet_mtu;
        setup.ipv6 = settings.ipv6_config().map_err(wrong_usage)?;
        let cpus = if let Job::Perftest(options) = job { cpus_of(options) } else { Vec::new() };
        let device =
            PolledDevice::open_for_cpus(job.device(), &setup, &cpus).map_err(not_opened)?;
        if leases {
            console.remark(&format!("DHCP: {}/{}", device.ip.address, device.ip.prefix_len));
        }
        if !job.has_two_ports() {
            return Ok(Self(device, None));
        }
        let second = settings.second_ip_config(job.server()).map_err(wrong_usage)?;
        setup.address = second.map_or(Address::Dhcp { gateway: None }, Address::Fixed);
        let second = device.open_next(&setup).map_err(not_opened)?;
        Ok(Self(device, second))
    }

    /// The device of the second port, if the job wants one and there is one.
    pub fn second(&self) -> Option<&Context<SystemDevice>> {
        self.1.as_ref()
    }

    pub fn for_other_threads(&self) -> &[Context<SystemDevice>] {
        &self.0.for_other_cpus
    }

    pub fn context(&self) -> &Context<SystemDevice> {
        &self.0.context
    }

    pub fn tcp(&self) -> &dyn Tcp {
        self.0.tcp()
    }

    pub fn conditions(&self) -> Vec<(&'static str, String)> {
        self.0.conditions.clone()
    }
}
