//! The agent that the launcher runs on each host. It restores the host however the session
//! ends.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Instant;
use std::{io, thread};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::card;
use super::host::LendingHost;
use super::native::NativeHost;
use super::protocol::{self, Address, Card, HEARTBEAT, Order, Reply, Survey};
use crate::linux::Recipe;
use crate::node::Node;
use crate::spec::{Event, RunSpec, Sink, System, Workload};

const MOST_MISSED_HEARTBEATS: u32 = 9;

/// The machine that an agent runs on. Dropping it restores it.
pub trait Host {
    fn equip(&mut self, address: Address, gateway: Option<Ipv4Addr>, recipe: Option<Recipe>);
    /// Gives the card to a new node, which reports when it is ready.
    fn create_node(&mut self, system: System, sink: Sink) -> Result<()>;
    fn node(&mut self) -> Result<&mut Box<dyn Node>>;
    /// Leaves the host as it was found.
    fn restore(&mut self) -> Result<()>;
}

enum Input {
    Order(Order),
    /// An event, with the number of its node.
    Event(u64, Event),
    End,
}

struct Agent {
    host: Option<Box<dyn Host>>,
    /// Known even if there is an obstacle.
    card: Option<Card>,
    inputs: Sender<Input>,
    /// The number of the latest node.
    node: u64,
}

impl Agent {
    fn host(&mut self) -> Result<&mut Box<dyn Host>> {
        self.host.as_mut().context("it has not looked at its card")
    }

    fn sink(&self) -> Sink {
        let inputs = self.inputs.clone();
        let node = self.node;
        Arc::new(move |event| _ = inputs.send(Input::Event(node, event)))
    }

    fn obey(&mut self, order: Order) -> Option<Reply> {
        let text = |error: anyhow::Error| format!("{error:#}");
        let node_outcome = match order {
            Order::Heartbeat => return None,
            Order::Survey(requirements) => {
                let mut survey = Survey::default();
                let host: Option<Box<dyn Host>> = match &requirements.card {
                    Some(card) => LendingHost::find(card, &requirements, &mut survey)
                        .map(|it| Box::new(it) as _),
                    None => {
                        NativeHost::find(&requirements, &mut survey).map(|it| Box::new(it) as _)
                    }
                };
                (self.host, self.card) =
                    (host.filter(|_| survey.obstacles.is_empty()), survey.card.clone());
                return Some(Reply::Surveyed(survey.into()));
            }
            Order::Route(peer) => {
                let card = self.card.as_ref().context("it has not looked at its card");
                return Some(Reply::Routed(
                    card.and_then(|it| card::gateway(it, peer)).map_err(text),
                ));
            }
            Order::Equip(address, gateway, linux) => {
                let outcome =
                    self.host().map(|host| host.equip(address, gateway, linux.map(|it| it.0)));
                return Some(
                    outcome.map_err(text).map_or_else(Reply::Failed, |()| Reply::Equipped),
                );
            }
            Order::Restore => {
                let outcome = self.host.as_mut().map_or(Ok(()), |host| host.restore());
                return Some(Reply::Restored(outcome.err().map(text)));
            }
            Order::Create(node, system) => {
                self.node = node;
                let sink = self.sink();
                self.host().and_then(|host| host.create_node(system, sink))
            }
            Order::Start(system, role, words) => {
                let run = RunSpec { system, role, workload: Workload::new(words) };
                self.host().and_then(|host| host.node()?.start(&run))
            }
            Order::Stop => self.host().and_then(|host| host.node()?.stop()),
        };
        node_outcome.err().map(|error| Reply::Event(self.node, Event::Died(text(error))))
    }
}

/// Executes orders from standard input until it closes or the heartbeat times out.
pub fn run() -> Result<()> {
    let (inputs, received) = mpsc::channel();
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGTERM])?;
    let on_signal = inputs.clone();
    thread::spawn(move || signals.forever().for_each(|_| _ = on_signal.send(Input::End)));
    let on_order = inputs.clone();
    thread::spawn(move || {
        let orders = protocol::receive(io::stdin()).map(Input::Order);
        orders.chain([Input::End]).for_each(|input| _ = on_order.send(input));
    });

    let mut agent = Agent { host: None, card: None, inputs, node: 0 };
    let mut reply = Some(Reply::Hello);
    let mut last_order = None::<Instant>;
    loop {
        reply.iter().try_for_each(|reply| protocol::send(io::stdout(), reply))?;
        let input = match last_order {
            Some(time) => {
                let timeout = (MOST_MISSED_HEARTBEATS * HEARTBEAT).saturating_sub(time.elapsed());
                received.recv_timeout(timeout).ok()
            }
            None => received.recv().ok(),
        };
        reply = match input {
            Some(Input::Order(order)) => {
                // The timeout starts with the first node: until then there is nothing to restore,
                // and a copy may take long.
                let is_watched = last_order.is_some() || matches!(order, Order::Create(..));
                let reply = agent.obey(order);
                last_order = is_watched.then(Instant::now);
                reply
            }
            Some(Input::Event(node, event)) => Some(Reply::Event(node, event)),
            Some(Input::End) | None => return Ok(()),
        };
    }
}
