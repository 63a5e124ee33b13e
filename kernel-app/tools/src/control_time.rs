//! `control_time`: how long it takes to set queue pairs up and to tear them down.

use alloc::vec::Vec;
use alloc::{format, vec};

use hermit_perftest_common::stats::Samples;
use hermit_perftest_common::values::{number, set};
use ibv_hermit::fallible::reserved;
use ibv_hermit::platform::Cycles;
use ibv_hermit::{Access, Buffer, Device, Operation, SendRequest};
use serde::{Deserialize, Serialize};

use crate::connection::{Connection, DEPTH, TIMEOUT};
use crate::failure::{Failure, Result};
use crate::flags::{Flag, Tool, value};
use crate::machine::{PAGE, timed};
use crate::report::{Port, Report};
use crate::series::Series;

const ACCESS: Access = Access::LOCAL_WRITE.union(Access::REMOTE_WRITE);
/// A region of one page, and a ConnectX's rings.
const BYTES_PER_QP: u64 = 32 << 10;
const STEPS: [&str; 4] = ["register", "create", "connect", "destroy"];

#[derive(Clone, Debug)]
pub struct Options {
    qps: u32,
    rounds: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self { qps: 1, rounds: 100 }
    }
}

impl Tool for Options {
    const NAME: &str = "control_time";
    const ABOUT: &str = "Times registering a region for each QP, creating the QPs, connecting each to itself, and destroying all.";
    const HAS_PEER: bool = false;

    #[rustfmt::skip]
    fn flags() -> Vec<Flag<Self>> {
        vec![
            value("q qp", "N", "Queue pairs, all alive at once (1)",
                |o, v| set(&mut o.qps, number(v, 1..=100_000u32))),
            value("n iters", "N", "Rounds (100)",
                |o, v| set(&mut o.rounds, number(v, 1..=1_000_000u32))),
        ]
    }
}

impl Options {
    pub fn memory_needed(&self) -> u64 {
        u64::from(self.qps) * BYTES_PER_QP + u64::from(self.rounds) * 8 * STEPS.len() as u64
    }
}

/// What `control_time` saves. A sample is one round's time for all QPs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ControlTimes {
    /// How many QPs and regions there were.
    pub qps: u32,
    /// `ibv_reg_mr` of one page.
    pub register: Series,
    /// `ibv_create_qp`.
    pub create: Series,
    /// `ibv_modify_qp` to INIT, RTR and RTS.
    pub connect: Series,
    /// `ibv_destroy_qp` and `ibv_dereg_mr`.
    pub destroy: Series,
}

/// Returns the time of each of [`STEPS`].
fn round<D: Device>(count: usize, port: &Port, report: &Report<'_, D>) -> Result<[Cycles; 4]> {
    let context = report.context();
    let clock = context.device();
    let (pd, cq) = (context.create_pd()?, context.create_cq(DEPTH)?);
    let (mut buffers, mut regions, mut qps) =
        (reserved(count)?, reserved(count)?, reserved(count)?);
    for _ in 0..count {
        buffers.push(Buffer::new(PAGE)?);
    }

    let (outcome, register) = timed(clock, || {
        buffers.drain(..).try_for_each(|it| pd.register(it, ACCESS).map(|it| regions.push(it)))
    });
    outcome?;
    let (outcome, create) = timed(clock, || {
        (0..count)
            .try_for_each(|_| Connection::create(context, &pd, &cq, port).map(|it| qps.push(it)))
    });
    outcome?;
    let (outcome, connect) = timed(clock, || {
        qps.iter()
            .try_for_each(|it| it.init(ACCESS).and_then(|()| it.connect(&it.address)).map(drop))
    });
    outcome?;

    // A write shows that what was timed works.
    let (last, region) = (&qps[count - 1], &regions[count - 1]);
    let write = Operation::Write(region.remote_address(8));
    last.qp.post_send([SendRequest::new(0, write, region.sge(0, 8).into()).signalled(true)])?;
    cq.wait(context.after(TIMEOUT))?;

    // The buffers are freed outside the timed section.
    let ((), destroy) = timed(clock, || {
        qps.clear();
        buffers.extend(regions.drain(..).filter_map(|region| region.deregister()));
    });
    Ok([register, create, connect, destroy])
}

pub fn run<D: Device>(options: &Options, port: &Port, report: &mut Report<'_, D>) -> Result<()> {
    let Options { qps, rounds } = *options;
    let device = report.context().attributes();
    if let Some(problem) =
        hermit_perftest_common::port::over_limit("-q", qps, device.max_qp, &device)
    {
        return Err(Failure::Usage(problem));
    }
    report.banner(&format!("{rounds} rounds with {qps} QPs and as many regions"));
    let new = || Samples::new(Some(rounds.into()));
    let mut samples = [new()?, new()?, new()?, new()?];
    for _ in 0..rounds {
        let times = round(qps as usize, port, report)?;
        samples.iter_mut().zip(times).for_each(|(samples, time)| samples.record(time));
    }
    let hz = report.context().hz();
    let series = samples.map(|samples| Series::new(samples, &[], hz).expect("there is a round"));
    report.line(&Series::heading());
    STEPS.iter().zip(&series).for_each(|(step, series)| report.line(&series.row(step)));
    let [register, create, connect, destroy] = series;
    report.results(&ControlTimes { qps, register, create, connect, destroy });
    Ok(())
}
