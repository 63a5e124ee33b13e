//! The agents, seen from the machine that gives the orders.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::protocol::{Order, Reply};
use super::ssh::Connection;
use crate::node::Node;
use crate::session::Timeouts;
use crate::spec::{Event, RunSpec, Sink, System};
use crate::sync::locked;
use crate::terminal::{progress, streams};

const LOST: &str = "the ssh session has ended";

/// The number of an agent's latest node, and the sink for its events. Events from earlier nodes are
/// dropped.
#[derive(Default)]
struct Listener {
    node: u64,
    sink: Option<Sink>,
    has_ended: bool,
}

struct Agent {
    host: String,
    connection: Arc<Connection>,
    /// All replies except node events. The channel closes when the ssh session ends.
    replies: Receiver<Reply>,
    listener: Arc<Mutex<Listener>>,
}

impl Agent {
    fn connect(ssh: &[String], host: &str) -> Result<Self> {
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
                    Event::Died(LOST.into())
                }
            };
            let sink = listener.sink.clone();
            // Unlocks first, because the sink may block until its session takes the event.
            drop(listener);
            sink.inspect(|sink| sink(event));
        };
        let connection = Arc::new(Connection::open(ssh, host, hear)?);
        Ok(Self { host: host.into(), connection, replies, listener })
    }

    /// Waits for a reply for which `pick` returns `Some`.
    fn answer<T>(&self, deadline: Instant, pick: impl Fn(Reply) -> Option<T>) -> Result<T, String> {
        loop {
            match self.replies.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(Reply::Failed(reason)) => return Err(format!("{}: {reason}", self.host)),
                Ok(reply) => match pick(reply) {
                    Some(answer) => return Ok(answer),
                    None => continue,
                },
                Err(mpsc::RecvTimeoutError::Disconnected) => {
                    return Err(format!("{}: {LOST}", self.host));
                }
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    return Err(format!(
                        "{} has not answered in {} s",
                        self.host,
                        ANSWER_TIMEOUT.as_secs()
                    ));
                }
            }
        }
    }
}

/// The timeout for an order that is not about a node. It equals a node's boot timeout.
const ANSWER_TIMEOUT: Duration = Timeouts::REMOTE.node_boot;

/// One agent on each of some hosts. They are known by their index.
pub struct Agents(Vec<Agent>);

impl Agents {
    /// Connects to one host after the other, since each may ask for a password.
    pub fn connect(ssh: &[String], hosts: &[String]) -> Result<Self> {
        let connect = |host: &String| {
            streams::eprint(format!("Copying this program to {host}"));
            let agent = Agent::connect(ssh, host)?;
            let hello = agent.answer(Instant::now() + ANSWER_TIMEOUT, |reply| {
                matches!(reply, Reply::Hello).then_some(())
            });
            hello.map_err(anyhow::Error::msg).context(
                "cannot start this program there. It needs ssh to work, x86-64 Linux, \
                 and a $TMPDIR or /var/tmp that allows programs",
            )?;
            agent.connection.start_heartbeat();
            Ok(agent)
        };
        hosts.iter().map(connect).collect::<Result<_>>().map(Self)
    }

    fn ask_each<T>(
        &self,
        order: impl Fn(usize) -> Order,
        pick: impl Fn(Reply) -> Option<T>,
    ) -> Vec<Result<T, String>> {
        for (index, agent) in self.0.iter().enumerate() {
            agent.connection.send(&order(index));
        }
        let deadline = Instant::now() + ANSWER_TIMEOUT;
        self.0.iter().map(|agent| agent.answer(deadline, &pick)).collect()
    }

    /// Sends each agent its order, and returns the replies that `pick` selects, or else all
    /// failures.
    pub fn ask<T>(
        &self,
        order: impl Fn(usize) -> Order,
        pick: impl Fn(Reply) -> Option<T>,
    ) -> Result<Vec<T>> {
        let answers = self.ask_each(order, pick);
        let failures: Vec<_> =
            answers.iter().filter_map(|answer| answer.as_ref().err().cloned()).collect();
        ensure!(failures.is_empty(), failures.join("\nerror: "));
        Ok(answers.into_iter().flatten().collect())
    }

    /// A node for `system` on one host, in the place of that host's last one.
    pub fn node(
        &self,
        index: usize,
        system: System,
        boot_advice: &str,
        sink: Sink,
    ) -> Result<Box<dyn Node>> {
        let agent = &self.0[index];
        let mut listener = locked(&agent.listener);
        ensure!(!listener.has_ended, "{}: {LOST}", agent.host);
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

    /// Whether every ssh session is still open.
    pub fn are_connected(&self) -> bool {
        self.0.iter().all(|agent| !locked(&agent.listener).has_ended)
    }

    /// Tells each host to restore itself, even if another has failed.
    pub fn restore(&self) -> Result<()> {
        let _progress = progress::step("Restoring both hosts".into());
        let restored =
            |reply| if let Reply::Restored(failure) = reply { Some(failure) } else { None };
        let complaint =
            |(Agent { host, .. }, answer): (&Agent, Result<Option<String>, String>)| match answer {
                Ok(failure) => failure.map(|failure| format!("{host}: {failure}")),
                Err(_) => Some(format!(
                    "{host} is out of reach; it restores itself within two minutes, but check it"
                )),
            };
        let answers = self.0.iter().zip(self.ask_each(|_| Order::Restore, restored));
        let complaints: Vec<_> = answers.filter_map(complaint).collect();
        ensure!(complaints.is_empty(), complaints.join("\nerror: "));
        Ok(())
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
