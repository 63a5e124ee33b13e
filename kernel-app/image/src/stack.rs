//! Runs a job on either RDMA stack: our own drivers, or libibverbs.

use std::time::Duration;

use hermit_perftest_bench::Threads;
use hermit_perftest_bench::options::Options;
use hermit_perftest_common::{Console, Environment, Patience};
use hermit_perftest_launch::{Job, Settings};
use ibv_hermit::{Context, Device};
use ibv_hermit_hal::tcp::Tcp;
use ibv_hermit_system::SystemMemory;

use crate::console::Terminal;
use crate::{Refusal, clients, wrong_usage};

/// A switch's spanning tree takes 30 s to open a port whose link has just come up.
const PATIENCE_AFTER_A_RESET: Duration = Duration::from_secs(60);

/// The devices of one job, and the way in which its threads run.
pub trait Stack: Sized {
    type Device: Device<Cq: Send + Sync, Qp: Send + Sync, Srq: Send + Sync> + Send + Sync;

    /// Runs `test` where `--pin_cores` or `--numa_node` asks.
    fn on_chosen_cpu<T: Send>(
        options: &Options,
        test: impl FnOnce() -> T + Send,
    ) -> Result<T, String>;

    /// As [`Threads::run`].
    fn run_threads(
        options: &Options,
        work: &(dyn Fn(usize) + Sync),
        own: &mut dyn FnMut(),
    ) -> Result<(), String>;

    /// As [`Threads::rest`].
    fn rest(context: &Context<Self::Device>);

    fn open(settings: &Settings, job: &Job, console: &dyn Console) -> Result<Self, Refusal>;

    fn context(&self) -> &Context<Self::Device>;

    /// The device of the second port, if the job wants one and there is one.
    fn second(&self) -> Option<&Context<Self::Device>>;

    fn for_other_threads(&self) -> &[Context<Self::Device>];

    fn tcp(&self) -> &dyn Tcp;
    /// The connection to one of `--clients`. It is valid until the next call.
    fn tcp_of_client(&self, client: usize) -> &dyn Tcp;

    fn conditions(&self) -> Vec<(&'static str, String)>;
    /// Whether opening the device has taken its link down, as the server's may have.
    fn resets_its_link(&self) -> bool;
}

pub fn run<S: Stack>(
    settings: &Settings,
    job: &Job,
    console: &mut Terminal,
) -> Result<u8, Refusal> {
    match job {
        // The console is not `Sync`, so the exclusive reference moves to the other CPU.
        Job::Perftest(options) => {
            S::on_chosen_cpu(options, move || run_here::<S>(settings, job, console))
                .map_err(wrong_usage)?
        }
        _ => run_here::<S>(settings, job, console),
    }
}

fn run_here<S: Stack>(settings: &Settings, job: &Job, console: &Terminal) -> Result<u8, Refusal> {
    let stack = S::open(settings, job, console)?;
    let own = stack.conditions().into_iter().map(|(name, value)| (name.into(), value));
    let conditions: Vec<_> = own.chain(settings.conditions.iter().cloned()).collect();
    let wait = settings.wait.map(|seconds| Duration::from_secs(seconds.into()));
    let usual = stack.resets_its_link().then_some(PATIENCE_AFTER_A_RESET);
    let patience = Patience {
        with_silence: wait.or(usual).unwrap_or_default(),
        with_refusal: wait.unwrap_or_default(),
    };
    let environment = Environment {
        context: stack.context(),
        tcp: stack.tcp(),
        console,
        conditions: &conditions,
        patience,
    };
    Ok(match job {
        Job::Perftest(options) if options.clients() > 1 => {
            clients::serve(options, &environment, &stack)
        }
        Job::Perftest(options) if options.threads() > 1 => {
            let threads = Threads {
                contexts: stack.for_other_threads(),
                run: &|work, own| S::run_threads(options, work, own),
                rest: S::rest,
            };
            hermit_perftest_bench::run_on_threads(options, &environment, &threads)
        }
        Job::Perftest(options) => match stack.second() {
            Some(second) => hermit_perftest_bench::run_on_two_ports(options, &environment, second),
            None => hermit_perftest_bench::run(options, &environment),
        },
        Job::Tool(command) => hermit_perftest_tools::run(command, &environment, &SystemMemory),
        Job::Print(_) => 0,
    })
}
