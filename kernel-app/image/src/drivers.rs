//! Our own drivers and transport, on Hermit or in a Linux process.

use std::time::Duration;

use hermit_perftest_bench::options::Options;
use hermit_perftest_common::{Console, Setting};
use hermit_perftest_launch::{Job, Settings};
use ibv_hermit::Context;
use ibv_hermit_hal::tcp::Tcp;
use ibv_hermit_system::{Address, DriverDevice, PolledDevice, Setup};

use crate::os::machine;
use crate::stack::Stack;
use crate::{Refusal, not_opened, wrong_usage};

/// The CPU of each thread.
fn cpus_of(options: &Options) -> Vec<usize> {
    let cpu = |thread| options.pinned_cpus().get(thread).copied().unwrap_or(thread);
    (0..options.threads()).map(cpu).collect()
}

/// What the settings say of a device, whatever the job.
pub fn setup_of(settings: &Settings, address: Address) -> Result<Setup, Refusal> {
    let mut setup = Setup::new(address, settings.idle);
    setup.trace_hca = settings.trace_hca;
    setup.ethernet_mtu = settings.ethernet_mtu;
    setup.ipv6 = settings.ipv6_config().map_err(wrong_usage)?;
    setup.vlan = settings.vlan;
    setup.qos = settings.qos;
    setup.scatter_to_cqe = settings.scatter_to_cqe;
    setup.nic = settings.nic;
    setup.ipoib = settings.ipoib;
    Ok(setup)
}

pub struct Drivers(PolledDevice, Option<Context<DriverDevice>>);

impl Stack for Drivers {
    type Device = DriverDevice;

    fn on_chosen_cpu<T: Send>(
        options: &Options,
        test: impl FnOnce() -> T + Send,
    ) -> Result<T, String> {
        if options.numa_node().is_some_and(|node| node > 0) {
            return Err(
            "--numa_node: our drivers know only node 0; choose the host's CPUs with the launcher's --pin, or with taskset"
                .into(),
        );
        }
        match options.pinned_cpus().first() {
            Some(&cpu) => {
                machine::run_on_cpu(cpu, test).map_err(|cause| format!("--pin_cores: {cause}"))
            }
            None => Ok(test()),
        }
    }

    fn run_threads(
        options: &Options,
        work: &(dyn Fn(usize) + Sync),
        own: &mut dyn FnMut(),
    ) -> Result<(), String> {
        machine::run_beside(&cpus_of(options)[1..], &|index| work(index + 1), own)
    }

    /// A software device answers its peer only while its thread is in a call such as this.
    fn rest(context: &Context<DriverDevice>) {
        context.idle(context.after(Duration::from_millis(10)));
    }

    fn open(settings: &Settings, job: &Job, console: &dyn Console) -> Result<Self, Refusal> {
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
        let mut setup = setup_of(settings, address)?;
        setup.has_peer = job.has_peer();
        let mut cpus = Vec::new();
        if let Job::Perftest(options) = job {
            cpus = cpus_of(options);
            setup.vlan_priority = options.vlan_priority();
        }
        let mut device =
            PolledDevice::open_for_cpus(job.device(), &setup, &cpus).map_err(not_opened)?;
        // Without a launcher, nothing else tells the consoles of a rack apart.
        let machine = Setting::Machine.name();
        if !settings.records
            && job.has_peer()
            && settings.conditions.iter().all(|(name, _)| name != machine)
        {
            device.conditions.push((machine, device.ip.address.to_string()));
        }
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

    fn second(&self) -> Option<&Context<DriverDevice>> {
        self.1.as_ref()
    }

    fn for_other_threads(&self) -> &[Context<DriverDevice>] {
        &self.0.for_other_cpus
    }

    fn context(&self) -> &Context<DriverDevice> {
        &self.0.context
    }

    fn tcp(&self) -> &dyn Tcp {
        self.0.tcp()
    }

    fn tcp_of_client(&self, client: usize) -> &dyn Tcp {
        self.0.tcp_of_client(client)
    }

    fn resets_its_link(&self) -> bool {
        self.0.conditions.iter().any(|(name, _)| *name == "card")
    }

    fn conditions(&self) -> Vec<(&'static str, String)> {
        self.0.conditions.clone()
    }
}
