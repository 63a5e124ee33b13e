//! Whole programs of the image, one on each machine.

use std::cell::Cell;
use std::rc::Rc;

use hermit_perftest_common::{Console, Environment};
use hermit_perftest_launch::Job;
use hermit_perftest_sim::Side;
use hermit_perftest_sim::programs::{Outcome, Recorder};
use ibv_hermit::dmabuf::{DmaBuf, MemoryKind, MemorySource};
use ibv_hermit::platform::Clock;
use ibv_hermit::{Buffer, Context};

use crate::{Device, Machine, World};

/// Which device a side opens.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    /// The driver on the model.
    Mlx5,
    /// The software device.
    Soft,
}

/// Memory of every kind comes from the heap.
struct Heap;

impl MemorySource for Heap {
    fn allocate(&self, _kind: MemoryKind, len: usize) -> Result<DmaBuf, String> {
        let buffer = Buffer::new(len).map_err(|error| error.to_string())?;
        // SAFETY: the buffer is the owner.
        Ok(unsafe { DmaBuf::export(buffer.memory(), buffer) })
    }
}

fn open(machine: &Machine, kind: Kind) -> ibv_hermit::Result<Context<Device>> {
    match kind {
        Kind::Mlx5 => machine.open_mlx5(),
        Kind::Soft => machine.open_soft(),
    }
}

fn run(machine: &Machine, kind: Kind, line: &str, terminal: &Recorder) -> u8 {
    let words: Vec<String> = line.split_whitespace().map(String::from).collect();
    let job = Job::parse(&words, |_| Err("no files".into())).expect(line);
    let opened = open(machine, kind);
    let Ok(context) = opened.inspect_err(|error| terminal.remark(&format!("error: {error}")))
    else {
        return 1;
    };
    let environment = Environment {
        context: &context,
        tcp: context.device(),
        console: terminal,
        conditions: &[],
        patience: machine.world().patience.get(),
    };
    match &job {
        Job::Perftest(options) => match machine.second_port().filter(|_| options.has_two_ports()) {
            Some(second) => {
                let second = open(&second, kind).expect("the second port starts");
                hermit_perftest_bench::run_on_two_ports(options, &environment, &second)
            }
            None => hermit_perftest_bench::run(options, &environment),
        },
        Job::Tool(command) => hermit_perftest_tools::run(command, &environment, &Heap),
        Job::Print(text) => panic!("{text}"),
    }
}

/// Runs a whole command line on each side. An empty one leaves that side off.
pub fn run_pair(world: &Rc<World>, parts: [(Kind, &str); 2]) -> [Outcome; 2] {
    let client_may_start = Rc::new(Cell::new(false));
    world.run(Side::BOTH.map(|side| {
        let machine = Machine::new(world, side);
        let (kind, line) = parts[side as usize];
        let terminal = Recorder { listens: client_may_start.clone(), ..Recorder::default() };
        let line = line.to_string();
        Box::new(move || {
            while side == Side::Client && !terminal.listens.get() {
                machine.now();
            }
            let status = if line.is_empty() { 0 } else { run(&machine, kind, &line, &terminal) };
            terminal.listening();
            Outcome { status, ended: machine.now() as f64 / 1e9, ..terminal.outcome.take() }
        }) as Box<dyn FnOnce() -> Outcome>
    }))
}

/// Runs one test at both ends. It must succeed, and leave both cards clean.
#[track_caller]
pub fn succeed(world: &Rc<World>, kinds: [Kind; 2], line: &str) -> [Outcome; 2] {
    let [server, client] = Side::BOTH.map(Side::endpoint);
    let lines = match line.starts_with("raw") {
        true => [
            format!("{line} --server -E {}", client.mac),
            format!("{line} --client -E {}", server.mac),
        ],
        false => [line.into(), format!("{line} {}", server.ip)],
    };
    let outcomes = run_pair(world, [(kinds[0], &lines[0]), (kinds[1], &lines[1])]);
    let [server, client] = &outcomes;
    assert!(
        server.status == 0 && client.status == 0,
        "{line} on {kinds:?}\nserver: {}client: {}{:#?}",
        server.remarks,
        client.remarks,
        Side::BOTH.map(|side| world.complaints(side))
    );
    world.assert_clean();
    outcomes
}
