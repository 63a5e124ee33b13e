//! Whole benchmark programs in the simulated world.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;

use hermit_perftest_bench::options::{self, Request};
use hermit_perftest_bench::results::Results;
use hermit_perftest_common::{Console, Environment};
use ibv_hermit::platform::{Cycles, IdlePolicy, NEVER};
use ibv_hermit_hal::tcp::{Tcp, TcpError};

use crate::allocations::charging;
use crate::{SECOND, Side, SimDevice, World};

/// Everything that one side did.
#[derive(Debug, Default)]
pub struct Outcome {
    /// Its exit status.
    pub status: u8,
    /// Its standard output.
    pub output: String,
    /// Its standard error.
    pub remarks: String,
    /// The last JSON document that it saved.
    pub json: String,
    /// What it sent over TCP.
    pub messages: Vec<Vec<u8>>,
    /// When it ended, in virtual seconds.
    pub ended: f64,
}

impl Outcome {
    /// Its JSON document.
    pub fn results(&self) -> Results {
        serde_json::from_str(&self.json).unwrap_or_else(|error| panic!("{error}: {self:#?}"))
    }

    /// The rows of its table.
    pub fn rows(&self) -> Vec<Vec<f64>> {
        table_rows(&self.output)
    }

    /// Asserts that it failed, with one message that holds all of `words`.
    #[track_caller]
    pub fn assert_failed(&self, status: u8, words: &[&str]) {
        let errors: Vec<_> =
            self.remarks.lines().filter(|line| line.starts_with("error: ")).collect();
        assert!(
            self.status == status && errors.len() == 1,
            "status {}: {}",
            self.status,
            self.remarks
        );
        words
            .iter()
            .for_each(|word| assert!(errors[0].contains(word), "no {word:?} in: {}", errors[0]));
    }
}

/// A console that keeps a side's words. The memory for them is not charged to the side.
#[derive(Default)]
pub struct Recorder {
    /// What it has kept.
    pub outcome: RefCell<Outcome>,
    /// Set once the side waits for its client.
    pub listens: Rc<Cell<bool>>,
}

impl Console for Recorder {
    fn output(&self, line: &str) {
        charging(None, || self.outcome.borrow_mut().output.extend([line, "\n"]));
    }

    fn remark(&self, line: &str) {
        charging(None, || self.outcome.borrow_mut().remarks.extend([line, "\n"]));
    }

    fn save(&self, json: &str) {
        charging(None, || self.outcome.borrow_mut().json = json.into());
    }

    fn listening(&self) {
        self.listens.set(true);
    }
}

/// The lines of a report that hold nothing but numbers.
pub fn table_rows(output: &str) -> Vec<Vec<f64>> {
    let numbers = |line: &str| {
        line.split_whitespace().map(|word| word.parse().ok()).collect::<Option<Vec<f64>>>()
    };
    output.lines().filter_map(numbers).filter(|row| !row.is_empty()).collect()
}

/// What a side does in place of sending one of its handshake messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// Its process ends, and the connection with it.
    Exit,
    /// Its process hangs, while its machine still answers.
    Hang,
    /// Its machine is gone.
    Vanish,
}

/// One side's command line, and how it behaves.
#[derive(Clone)]
pub struct Part {
    line: String,
    /// Its idle policy.
    pub idle: IdlePolicy,
    /// Announces this protocol version, and not that it is ours.
    pub poses_as: Option<&'static str>,
    /// Befalls it at the message with this index.
    pub mishap: Option<(usize, Mishap)>,
    /// Changes each message before it is sent.
    pub rewrite: fn(&mut Vec<u8>),
}

impl Part {
    /// `line` has neither the side's role nor its peer's address.
    pub fn new(line: &str) -> Self {
        Self {
            line: line.into(),
            idle: IdlePolicy::Halt,
            poses_as: None,
            mishap: None,
            rewrite: |_| {},
        }
    }

    /// The same, as Debian's perftest would speak.
    pub fn stock(line: &str) -> Self {
        Self { poses_as: Some("6.06"), ..Self::new(line) }
    }

    fn words(&self, side: Side) -> Vec<String> {
        let (name, flags) = self.line.split_once(' ').unwrap_or((&self.line, ""));
        let peer = side.other().endpoint();
        let role = match (name.starts_with("raw"), side) {
            (true, Side::Server) => format!("--server -E {}", peer.mac),
            (true, Side::Client) => format!("--client -E {}", peer.mac),
            (false, Side::Server) => String::new(),
            (false, Side::Client) => peer.ip.to_string(),
        };
        format!("{name} --out_json {role} {flags}").split_whitespace().map(String::from).collect()
    }

    /// The program for [`World::run`].
    pub fn program(self, world: &Rc<World>, side: Side) -> Box<dyn FnOnce() -> Outcome> {
        self.program_with(world, side, |words, environment| match options::parse(words) {
            Ok(Request::Run(options)) => hermit_perftest_bench::run(&options, environment),
            other => panic!("{words:?}: {other:?}"),
        })
    }

    /// The same for a program that `main` runs, given the side's whole command line.
    pub fn program_with(
        self,
        world: &Rc<World>,
        side: Side,
        main: impl FnOnce(&[String], &Environment<'_, SimDevice>) -> u8 + 'static,
    ) -> Box<dyn FnOnce() -> Outcome> {
        let world = world.clone();
        Box::new(move || {
            let words = self.words(side);
            let context = world.open(side, self.idle);
            if side == Side::Client {
                // As under the launcher, the server is up first.
                let start = context.after(std::time::Duration::from_millis(2));
                while context.now() < start {
                    context.idle(start);
                }
            }
            let tap = Tap {
                device: context.device(),
                world: &world,
                part: self,
                console: Recorder::default(),
                heard: false.into(),
            };
            let environment = Environment {
                context: &context,
                tcp: &tap,
                console: &tap.console,
                conditions: &[],
                patience: Default::default(),
            };
            let status = main(&words, &environment);
            Outcome {
                status,
                ended: world.now() as f64 / SECOND as f64,
                ..tap.console.outcome.take()
            }
        })
    }
}

/// Stands between a program and its connection.
struct Tap<'a> {
    device: &'a SimDevice,
    world: &'a World,
    part: Part,
    console: Recorder,
    heard: Cell<bool>,
}

impl Tcp for Tap<'_> {
    fn local_address(&self) -> Ipv4Addr {
        self.device.local_address()
    }

    fn bind(&self, source: IpAddr) -> Result<(), TcpError> {
        self.device.bind(source)
    }

    fn listen(&self, port: u16) -> Result<(), TcpError> {
        self.device.listen(port)
    }

    fn connect(&self, server: SocketAddr) -> Result<(), TcpError> {
        self.device.connect(server)
    }

    fn peer(&self) -> Result<Option<IpAddr>, TcpError> {
        self.device.peer()
    }

    fn send(&self, message: &[u8]) -> Result<bool, TcpError> {
        let index = self.console.outcome.borrow().messages.len();
        let mut message = message.to_vec();
        if let Some((_, mishap)) = self.part.mishap.filter(|(at, _)| *at == index) {
            if mishap == Mishap::Vanish {
                self.world.filter(|_| false);
            }
            while mishap != Mishap::Exit && self.device.receive(&mut [0; 256]).is_ok() {
                self.device.wait(NEVER);
            }
            return Err(TcpError::Closed);
        }
        if let (Some(version), 0) = (self.part.poses_as, index) {
            message = version.bytes().chain([0; 12]).collect();
        }
        (self.part.rewrite)(&mut message);
        self.console.outcome.borrow_mut().messages.push(message.clone());
        self.device.send(&message)
    }

    fn receive(&self, out: &mut [u8]) -> Result<usize, TcpError> {
        let len = self.device.receive(out)?;
        // Who poses as stock perftest takes the peer for its own kind.
        if let Some(version) = self.part.poses_as.filter(|_| len > 0 && !self.heard.replace(true)) {
            out.fill(0);
            out[..4].copy_from_slice(version.as_bytes());
        }
        Ok(len)
    }

    fn pending(&self) -> Result<usize, TcpError> {
        self.device.pending()
    }

    fn wait(&self, deadline: Cycles) {
        self.device.wait(deadline);
    }

    fn close(&self) {
        self.device.close();
    }
}

/// Runs a server and a client, both of which must end within `seconds`.
pub fn run_parts(world: &Rc<World>, [server, client]: [Part; 2], seconds: u64) -> [Outcome; 2] {
    let programs = [server.program(world, Side::Server), client.program(world, Side::Client)];
    world.run(programs, seconds * SECOND).map(|outcome| outcome.expect("a side waits for ever"))
}

/// Runs one command line at both ends, which must succeed.
#[track_caller]
pub fn succeed(world: &Rc<World>, line: &str) -> [Outcome; 2] {
    let outcomes = run_parts(world, [Part::new(line), Part::new(line)], 600);
    let [server, client] = &outcomes;
    assert!(
        server.status == 0 && client.status == 0,
        "{line}\nserver: {}\nclient: {}",
        server.remarks,
        client.remarks
    );
    outcomes
}
