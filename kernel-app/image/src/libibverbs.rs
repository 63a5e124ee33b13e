//! Linux's own RDMA stack.

use std::net::Ipv4Addr;
use std::thread;
use std::time::Duration;

use hermit_perftest_bench::options::Options;
use hermit_perftest_common::values::cpu_list;
use hermit_perftest_common::{Console, FAILED};
use hermit_perftest_launch::{Job, Settings};
use ibv_hermit::{Context, DeviceAttributes};
use ibv_hermit_hal::tcp::Tcp;
use ibv_hermit_linux::{LinuxDevice, SystemTcp};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::stack::Stack;
use crate::{Refusal, not_opened};

/// Lets the calling thread run only on these CPUs.
fn pin(flag: &str, cpus: &[usize]) -> Result<(), String> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    sched_setaffinity(None, &set).map_err(|_| {
        format!("{flag}: this process may run on none of those CPUs; `lscpu` lists them")
    })
}

pub struct Libibverbs {
    context: Context<LinuxDevice>,
    second: Option<Context<LinuxDevice>>,
    for_other_threads: Vec<Context<LinuxDevice>>,
    /// One for each client.
    tcp: Vec<SystemTcp>,
}

impl Stack for Libibverbs {
    type Device = LinuxDevice;

    /// Its memory comes from the same node, since Linux places a page where it is first touched.
    fn on_chosen_cpu<T: Send>(
        options: &Options,
        test: impl FnOnce() -> T + Send,
    ) -> Result<T, String> {
        let (flag, cpus) = match options.numa_node() {
            Some(node) => {
                let list =
                    std::fs::read_to_string(format!("/sys/devices/system/node/node{node}/cpulist"));
                let cpus = list.ok().and_then(|list| cpu_list(&list).ok());
                (
                    "--numa_node",
                    cpus.ok_or(format!(
                        "--numa_node: no CPU belongs to node {node}; `lscpu` lists them"
                    ))?,
                )
            }
            None => ("--pin_cores", options.pinned_cpus().into()),
        };
        if !cpus.is_empty() {
            pin(flag, &cpus)?;
        }
        Ok(test())
    }

    /// With `--pin_cores` each has its own CPU.
    fn run_threads(
        options: &Options,
        work: &(dyn Fn(usize) + Sync),
        own: &mut dyn FnMut(),
    ) -> Result<(), String> {
        let move_to_cpu_of = |thread: usize| {
            options.pinned_cpus().get(thread).map_or(Ok(()), |&cpu| pin("--pin_cores", &[cpu]))
        };
        // Tries every CPU first, since threads that have started cannot be called off from here.
        (0..options.threads()).try_for_each(move_to_cpu_of)?;
        thread::scope(|scope| {
            for thread in (1..options.threads()).rev() {
                // A thread inherits the CPUs of the one that starts it.
                _ = move_to_cpu_of(thread);
                scope.spawn(move || work(thread));
            }
            _ = move_to_cpu_of(0);
            own();
        });
        Ok(())
    }

    /// The card or the kernel answers the peer, so the thread can sleep.
    fn rest(_: &Context<LinuxDevice>) {
        thread::sleep(Duration::from_millis(10));
    }

    fn open(_: &Settings, job: &Job, _: &dyn Console) -> Result<Self, Refusal> {
        let context = ibv_hermit_system::open(job.device()).map_err(not_opened)?;
        let address = LinuxDevice::ip_address(&context);
        let clients = if let Job::Perftest(options) = job { options.clients() } else { 1 };
        let tcp = |_| {
            SystemTcp::new(address.unwrap_or(Ipv4Addr::UNSPECIFIED)).on_port(context.device(), 1)
        };
        let tcp = (0..clients).map(tcp).collect();
        // Each port of a ConnectX is a device of its own.
        let DeviceAttributes { name: own, ports, .. } = context.attributes();
        let names = (job.has_two_ports() && ports == 1).then(ibv_hermit_system::device_names);
        let next = names.into_iter().flatten().skip_while(|name| name != own).nth(1);
        let second = next.map(|name| ibv_hermit_system::open(Some(&name))).transpose();
        // A context has its own doorbells and locks.
        let others = (1..job.threads()).map(|_| LinuxDevice::open(own).map(Context::new));
        let for_other_threads =
            others.collect::<Result<_, _>>().map_err(|error| (FAILED, error.to_string()))?;
        Ok(Self { context, second: second.map_err(not_opened)?, for_other_threads, tcp })
    }

    fn second(&self) -> Option<&Context<LinuxDevice>> {
        self.second.as_ref()
    }

    fn for_other_threads(&self) -> &[Context<LinuxDevice>] {
        &self.for_other_threads
    }

    fn context(&self) -> &Context<LinuxDevice> {
        &self.context
    }

    fn tcp(&self) -> &dyn Tcp {
        &self.tcp[0]
    }

    fn tcp_of_client(&self, client: usize) -> &dyn Tcp {
        &self.tcp[client]
    }

    fn resets_its_link(&self) -> bool {
        false
    }

    fn conditions(&self) -> Vec<(&'static str, String)> {
        vec![("clock", ibv_hermit_linux::describe_clock()), ("idle_policy", "spin".into())]
    }
}
