//! `-R`: the connection manager connects the QPs, one after the other.

use alloc::format;
use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use ibv_hermit::platform::{Cycles, NEVER};
use ibv_hermit::{
    Completion, Device, GRH_LEN, Mtu, Operation, Payload, ReceiveRequest, Retries, SendRequest,
    Status,
};
use ibv_hermit_cm::{Event, EventKind, Parameters, PortSpace, Rejection, Remote, UDP_QKEY};
use ibv_hermit_hal::tcp::Tcp;

use super::{Endpoint, Settings};
use crate::failure::{Failure, Result};
use crate::handshake::CmChannel;
use crate::options::{Connection, Options};
use crate::step::Step;
use crate::watchdog::Watchdog;

/// A stock server closes its listener after the handshake's connection, and opens another later.
const TRIES_WITHOUT_LISTENER: u32 = 50;
const PAUSE_BETWEEN_TRIES: Duration = Duration::from_millis(100);
const INTRODUCTION_LEN: u32 = 4;

struct Connector<'a, 'w, D: Device> {
    channel: &'a CmChannel<D>,
    watchdog: Watchdog<'w, D>,
    options: &'a Options,
    parameters: Parameters<'static>,
    peer: IpAddr,
}

impl<D: Device> Endpoint<D> {
    /// Connects the QPs through rdma_cm, and updates `settings` with the MTU, GID and read depth
    /// that the connections really have.
    pub fn connect_managed(
        &mut self,
        options: &Options,
        settings: &mut Settings,
        channel: &CmChannel<D>,
        peer: IpAddr,
        watchdog: Watchdog<'_, D>,
    ) -> Result<()> {
        let reads = if options.program.fetches() { settings.outstanding_reads } else { 0 };
        let parameters = Parameters {
            responder_resources: reads,
            initiator_depth: reads,
            retries: Retries {
                timeout: options.ack_timeout,
                count: options.retry_count,
                ..Retries::default()
            },
            mtu: Some(settings.mtu),
            type_of_service: options.traffic_class,
            ..Parameters::default()
        };
        let mut connector = Connector { channel, watchdog, options, parameters, peer };
        let is_datagram = options.connection == Connection::Ud;
        for lane in 0..self.lanes.len() {
            let remote = if options.is_client {
                connector.connect(self, lane)?
            } else {
                connector.accept(self, lane)?
            };
            connector.watchdog.note_progress();
            let gid_index = remote.path.source_gid_index;
            if let Some(gid) = self.context.gid(options.port, gid_index)? {
                settings.first.gid_index = gid_index;
                settings.first.gid = gid;
            }
            if reads > 0 {
                let theirs = if options.is_client {
                    remote.responder_resources
                } else {
                    remote.initiator_depth
                };
                settings.outstanding_reads = reads.min(theirs);
            }
            if !is_datagram {
                settings.mtu = remote.mtu;
            } else if options.is_client {
                self.lanes[lane].destination =
                    self.first.address(&remote.path)?.destination(remote.qp_number, remote.qkey);
            }
            if is_datagram && options.is_two_way() {
                connector.introduce(self, lane, &remote)?;
            }
        }
        Ok(())
    }
}

fn mtu_failure(asked: Mtu, limit: Mtu) -> Failure {
    Failure::Plain(format!(
        "the client asks rdma_cm for a path MTU of {}, and the server's link carries only {}; give both links the same MTU (--eth-mtu, or `ip link` on Linux), or use -z in place of -R",
        asked.bytes(),
        limit.bytes()
    ))
}

impl<D: Device> Connector<'_, '_, D> {
    /// Polls `ready` until it returns a value. Returns `None` if the deadline passes first.
    fn wait_for<T>(
        &mut self,
        endpoint: &Endpoint<D>,
        deadline: Cycles,
        mut ready: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        loop {
            let found = ready()?;
            if found.is_some() || endpoint.now() >= deadline {
                return Ok(found);
            }
            // Stock perftest goes on to the next barrier when it has all the connections it wants.
            if !self.options.is_client && self.channel.pending().is_ok_and(|bytes| bytes > 0) {
                return ready()?.map(Some).ok_or_else(|| {
                    Failure::Mismatch("the peer has fewer QPs (-q), or lacks -R".into())
                });
            }
            self.channel.wait(self.watchdog.bound(deadline));
            self.watchdog.tick(endpoint.now())?;
        }
    }

    fn next_event(&mut self, endpoint: &Endpoint<D>) -> Result<Event> {
        let channel = self.channel;
        Ok(self
            .wait_for(endpoint, NEVER, || Ok(channel.next_event()))?
            .expect("there is no deadline"))
    }

    fn connect(&mut self, endpoint: &Endpoint<D>, lane: usize) -> Result<Remote> {
        let space =
            if self.options.connection == Connection::Ud { PortSpace::Udp } else { PortSpace::Tcp };
        let server = SocketAddr::new(self.peer, self.options.tcp_port);
        let mut tries = 0;
        loop {
            let id = self.channel.with_manager(|manager| {
                let id = manager.resolve(space, server)?;
                manager.connect(id, &endpoint.qps[lane], &self.parameters).map(|()| id)
            })?;
            tries += 1;
            match self.next_event(endpoint)?.kind {
                EventKind::Established(remote) => {
                    self.channel.adopt(id);
                    return Ok(remote);
                }
                EventKind::Rejected(Rejection::NoListener, _)
                    if lane == 0 && tries < TRIES_WITHOUT_LISTENER =>
                {
                    self.channel.with_manager(|manager| manager.destroy(id))?;
                    super::initialise(&endpoint.qps[lane], self.options, self.options.port)?;
                    self.wait_for(endpoint, endpoint.context.after(PAUSE_BETWEEN_TRIES), || {
                        Ok(None::<()>)
                    })?;
                }
                other => return Err(self.explain(&other, lane)),
            }
        }
    }

    fn accept(&mut self, endpoint: &Endpoint<D>, lane: usize) -> Result<Remote> {
        loop {
            match self.next_event(endpoint)? {
                Event { id, kind: EventKind::ConnectRequest(_, mut remote) }
                    if remote.address.ip() == self.peer =>
                {
                    if self.options.connection == Connection::Ud && self.options.is_two_way() {
                        let sge = endpoint
                            .region(lane)
                            .sge(endpoint.target_start(lane), GRH_LEN as u32 + INTRODUCTION_LEN);
                        let receive = [ReceiveRequest { id: 0, payload: Payload::Buffer(sge) }];
                        endpoint.first.srq.as_ref().map_or_else(
                            || endpoint.qps[lane].post_receive(receive),
                            |srq| srq.post_receive(receive),
                        )?;
                    }
                    // Each accept must come from a request of the right port space.
                    if (remote.qp_number == 0) != (self.options.connection == Connection::Ud) {
                        return Err(Failure::Mismatch("the peer has another -c".into()));
                    }
                    let own_mtu = self.channel.with_manager(|manager| manager.mtu());
                    // Linux always asks for its interface's MTU, which short messages never reach.
                    let fits_one_packet = self.options.size <= own_mtu.bytes();
                    let qp = &endpoint.qps[lane];
                    let accepted = self.channel.with_manager(|manager| {
                        if fits_one_packet {
                            manager.accept_any_mtu(id, qp, &self.parameters)
                        } else {
                            manager.accept(id, qp, &self.parameters)
                        }
                    });
                    if remote.mtu > own_mtu && !fits_one_packet {
                        return Err(mtu_failure(remote.mtu, own_mtu));
                    }
                    accepted?;
                    remote.mtu = remote.mtu.min(own_mtu);
                    self.channel.adopt(id);
                    return Ok(remote);
                }
                Event { id, kind: EventKind::ConnectRequest(..) } => {
                    self.channel.with_manager(|manager| manager.reject(id, &[]))?
                }
                Event { kind: EventKind::Established(_), .. } => {}
                Event { kind, .. } => return Err(self.explain(&kind, lane)),
            }
        }
    }

    fn explain(&self, event: &EventKind, lane: usize) -> Failure {
        match event {
            EventKind::Rejected(Rejection::Mtu(limit), _) => {
                mtu_failure(self.parameters.mtu.unwrap_or(*limit), *limit)
            }
            EventKind::Rejected(why, _) => Failure::Mismatch(format!(
                "the peer rejected the connection of QP {lane} ({why}), so it has fewer QPs (-q) or lacks -R"
            )),
            EventKind::Unreachable => {
                Failure::PeerLost(Step::Connections, ibv_hermit_hal::tcp::TcpError::Silent)
            }
            _ => Failure::PeerLost(Step::Connections, ibv_hermit_hal::tcp::TcpError::Closed),
        }
    }

    /// Address lookup does not tell a UD server the client's QP number, so the client sends it in a
    /// datagram.
    fn introduce(
        &mut self,
        endpoint: &mut Endpoint<D>,
        lane: usize,
        remote: &Remote,
    ) -> Result<()> {
        if self.options.is_client {
            let qp = &endpoint.qps[lane];
            let place = &endpoint.lanes[lane];
            let payload = Payload::Buffer(endpoint.region(lane).sge(place.start, INTRODUCTION_LEN));
            qp.post_send([SendRequest::new(
                0,
                Operation::SendWithImmediate(qp.number()),
                payload,
            )
            .signalled(true)
            .to(place.destination)])?;
        }
        let poll = || {
            let mut completion = [Completion::default()];
            Ok((endpoint.first.cq.poll(&mut completion)? == 1).then_some(completion[0]))
        };
        let completion = self.wait_for(endpoint, NEVER, poll)?.expect("there is no deadline");
        if completion.status != Status::Success {
            return Err(Failure::Completion(completion));
        }
        if !self.options.is_client {
            endpoint.lanes[lane].destination =
                endpoint.first.address(&remote.path)?.destination(completion.source_qp, UDP_QKEY);
        }
        Ok(())
    }
}
