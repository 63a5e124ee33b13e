//! The tools, on virtual time.

mod command_line;
mod config;
mod memory;
mod multi_mr;
mod node;
mod sample_stream;
mod stream_failures;
mod system;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use hermit_perftest_common::Environment;
use hermit_perftest_sim::programs::{Outcome, Part};
use hermit_perftest_sim::rig::forge;
use hermit_perftest_sim::{Frame, SECOND, Side, SimDevice, World};
use hermit_perftest_tools::{Command, FORMAT, Request, VERSION};
use ibv_hermit::dmabuf::{DmaBuf, MemoryKind, MemorySource};
use ibv_hermit::{Buffer, Context};
use ibv_hermit_roce::wire::Header;
use serde_json::Value;

type Program = Box<dyn FnOnce() -> Outcome>;

fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(String::from).collect()
}

/// Files are those of `configs`.
fn parse(words: &[String]) -> Result<Request, String> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/tools/configs");
    let read =
        |name: &str| std::fs::read(format!("{folder}/{name}")).map_err(|error| error.to_string());
    hermit_perftest_tools::parse(words, read)
}

#[track_caller]
fn command(words: &[String]) -> Command {
    match parse(words) {
        Ok(Request::Run(command)) => *command,
        other => panic!("{words:?}: {other:?}"),
    }
}

/// Hands out heap memory under any name, and keeps it to be looked at afterwards.
#[derive(Default)]
struct Memory(RefCell<Vec<(MemoryKind, Buffer)>>);

impl MemorySource for Memory {
    fn allocate(&self, kind: MemoryKind, len: usize) -> Result<DmaBuf, String> {
        if kind == MemoryKind::Device(9) {
            return Err("there are only two devices".into());
        }
        let buffer = Buffer::new(len).unwrap();
        // SAFETY: the buffer outlives the run, and is not looked at before its end.
        let dmabuf = unsafe { DmaBuf::export(buffer.memory(), ()) };
        self.0.borrow_mut().push((kind, buffer));
        Ok(dmabuf)
    }
}

fn run_tool(words: &[String], environment: &Environment<'_, SimDevice>) -> u8 {
    hermit_perftest_tools::run(&command(words), environment, &Memory::default())
}

fn tool(world: &Rc<World>, side: Side, line: &str) -> Program {
    Part::new(line).program_with(world, side, run_tool)
}

/// Runs a server and a client, both of which must end.
fn run(world: &Rc<World>, programs: [Program; 2]) -> [Outcome; 2] {
    world.run(programs, 200 * SECOND).map(|outcome| outcome.expect("a side waits for ever"))
}

fn pair(world: &Rc<World>, line: &str) -> [Outcome; 2] {
    run(world, Side::BOTH.map(|side| tool(world, side, line)))
}

#[track_caller]
fn succeeded(outcomes: [Outcome; 2]) -> [Outcome; 2] {
    assert!(outcomes.iter().all(|outcome| outcome.status == 0), "{outcomes:#?}");
    outcomes
}

/// The `results` of a side's JSON.
#[track_caller]
fn results(outcome: &Outcome) -> Value {
    let mut document: Value = serde_json::from_str(&outcome.json).unwrap();
    assert!(document["format"] == FORMAT && document["version"] == VERSION);
    assert_eq!(document["error"].is_null(), outcome.status == 0);
    document["results"].take()
}

fn sleep(context: &Context<SimDevice>, duration: Duration) {
    let end = context.after(duration);
    while context.now() < end {
        context.idle(end);
    }
}

/// Lets `change` alter the RoCE packets of one side under a correct ICRC, or drop one by returning
/// false. Those of the connection manager pass.
fn tamper(
    world: &Rc<World>,
    from: Side,
    mut change: impl FnMut(&mut Header, &mut Vec<u8>) -> bool + 'static,
) {
    world.filter(move |frame: &mut Frame| {
        let packet =
            frame.packet().filter(|packet| frame.from == from && packet.header.qp_number != 1);
        let Some(packet) = packet else { return true };
        let mut header = packet.header;
        let mut payload = packet.payload.to_vec();
        let passes = change(&mut header, &mut payload);
        frame.bytes = forge(from.other(), &header, &payload);
        passes
    });
}

/// Flips the lowest bit of one byte, in the payloads of this length with these indices.
fn damage(world: &Rc<World>, from: Side, len: usize, victims: &'static [usize], offset: usize) {
    let mut indices = 0..;
    tamper(world, from, move |_, payload| {
        if payload.len() == len && victims.contains(&indices.next().unwrap()) {
            payload[offset] ^= 1;
        }
        true
    });
}
