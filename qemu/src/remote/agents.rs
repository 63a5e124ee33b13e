//! The agents, seen from the machine that gives the orders.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::connection::{Connection, Login, Package};
use super::protocol::{Order, Reply};
use crate::node::Node;
use crate::session::Timeouts;
use crate::spec::{Event, RunSpec, Sink, System};
use crate::sync::locked;
use crate::terminal::{progress, streams};

/// How many hosts get this program at a time.
const COPIES_AT_ONCE: usize = 32;

/// The number of an agent's latest node, and the sink for its events. Events from earlier nodes are
/// dropped.
#[derive(Default)]
struct Listener {
    node: u64,
    sink: Option<Sink>,
    has_ended: bool,
}

struct Agent {
    /// What to say once the connection has ended.
    lost: String,
    connection: Arc<Connection>,
    /// All replies except node events. The channel closes when the connection ends.
    replies: Receiver<Reply>,
    listener: Arc<Mutex<Listener>>,
}

impl Agent {
    fn connect(login: &Login, host: &str, package: &Package) -> Result<Self> {
        let lost = format!("the {} has ended", login.name());
        let death = Event::Died(lost.clone());
        let (sender, replies) = mpsc::channel();
        let listener = Arc::<Mutex<Listener>>::default();
        let shared = listener.clone();
        let hear = move |reply| {
            let mut listener = locked(&shared);
            let event = match reply {
                Some(Reply::Event(node, event)) if node == listener.node => event,
                Some(Reply::Event(..)) => return,
                Some(reply) => {
                    _ = sender.send(reply);
                    return;
                }
                None => {
                    listener.has_ended = true;
                    death.clone()
                }
            };
            let sink = listener.sink.clone();
            // Unlocks first, because the sink may block until its session takes the event.
            drop(listener);
            sink.inspect(|sink| sink(event));
        };
        let connection = Arc::new(Connection::open(login, host, package, hear)?);
        let agent = Self { lost, connection, replies, listener };
        let hello = agent.answer(Instant::now() + ANSWER_TIMEOUT, |reply| {
            matches!(reply, Reply::Hello).then_some(())
        });
        hello.map_err(|cause| anyhow!("{cause} before this program started there. That takes a login, x86-64 Linux, and a $TMPDIR or /var/tmp that allows programs"))?;
        agent.connection.start_heartbeat();
        Ok(agent)
    }

    /// Waits for a reply for which `pick` returns `Some`.
    fn answer<T>(&self, deadline: Instant, pick: impl Fn(Reply) -> Option<T>) -> Result<T, String> {
        loop {
            match self.replies.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(Reply::Failed(reason)) => return Err(reason),
                Ok(reply) => match pick(reply) {
                    Some(answer) => return Ok(answer),
                    None => continue,
                },
                Err(mpsc::RecvTimeoutError::Disconnected) => return Err(self.lost.clone()),
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    return Err(format!("it has not answered in {} s", ANSWER_TIMEOUT.as_secs()));
                }
            }
        }
    }
}

/// The timeout for an order that is not about a node. It equals a node's boot timeout.
const ANSWER_TIMEOUT: Duration = Timeouts::REMOTE.node_boot;

/// One agent on each of some hosts, or why there is none. They are known by their index.
pub struct Agents(Vec<Result<Agent, String>>);

impl Agents {
    /// With `wants_root` they run under sudo where they can.
    pub fn connect(login: &Login, hosts: &[String], wants_root: bool) -> Result<Self> {
        let package = &Package::new(wants_root)?;
        let connect = |host: &String| {
            Agent::connect(login, host, package).map_err(|error| format!("{error:#}"))
        };
        if hosts.len() == 2 {
            // One after the other, since each may ask for a password.
            let announced = hosts
                .iter()
                .inspect(|host| streams::eprint(format!("Copying this program to {host}")));
            return Ok(Self(announced.map(connect).collect()));
        }
        // Each connection takes two descriptors.
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
        let _progress = progress::step(format!("Copying this program to {} hosts", hosts.len()));
        let at_once = |hosts: &[String]| {
            thread::scope(|scope| {
                let threads =
                    Vec::from_iter(hosts.iter().map(|host| scope.spawn(|| connect(host))));
                Vec::from_iter(
                    threads
                        .into_iter()
                        .map(|thread| thread.join().expect("connecting does not panic")),
                )
            })
        };
        Ok(Self(hosts.chunks(COPIES_AT_ONCE).flat_map(at_once).collect()))
    }

    /// Sends each agent its order, if it has one. Returns their indices, each with the reply that `pick`
    /// selects or else why there is none.
    pub fn ask<T>(
        &self,
        order: impl Fn(usize) -> Option<Order>,
        pick: impl Fn(Reply) -> Option<T>,
    ) -> Vec<(usize, Result<T, String>)> {
        let send = |(index, agent): (usize, &Result<Agent, String>)| {
            let order = order(index)?;
            agent.iter().for_each(|agent| agent.connection.send(&order));
            Some(index)
        };
        let asked = Vec::from_iter(self.0.iter().enumerate().filter_map(send));
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        let answer =
            |index: usize| self.0[index].as_ref().map_err(Clone::clone)?.answer(deadline, &pick);
        asked.into_iter().map(|index| (index, answer(index))).collect()
    }

    /// A node for `system` on one host, in the place of that host's last one.
    pub fn node(
        &self,
        index: usize,
        system: System,
        boot_advice: &str,
        sink: Sink,
    ) -> Result<Box<dyn Node>> {
        let agent = self.0[index].as_ref().map_err(|cause| anyhow!("{cause}"))?;
        let mut listener = locked(&agent.listener);
        ensure!(!listener.has_ended, agent.lost.clone());
        listener.node += 1;
        listener.sink = Some(sink);
        let order = Order::Create(listener.node, system);
        drop(listener);
        agent.connection.send(&order);
        Ok(Box::new(RemoteNode {
            connection: agent.connection.clone(),
            boot_advice: boot_advice.into(),
        }))
    }

    /// Whether every connection is still open.
    pub fn are_connected(&self) -> bool {
        self.0
            .iter()
            .all(|agent| agent.as_ref().is_ok_and(|agent| !locked(&agent.listener).has_ended))
    }
}

/// A node on a remote host. It lasts until the host gets another node, or is restored.
struct RemoteNode {
    connection: Arc<Connection>,
    boot_advice: String,
}

impl Node for RemoteNode {
    fn start(&mut self, run: &RunSpec) -> Result<()> {
        self.connection.send(&Order::Start(run.system, run.role, run.workload.guest_words()));
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        self.connection.send(&Order::Stop);
        Ok(())
    }

    /// Always true, because the card must first be handed to the node.
    fn needs_to_boot(&self) -> bool {
        true
    }

    fn boot_advice(&self) -> &str {
        &self.boot_advice
    }
}
