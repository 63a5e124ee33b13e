//! Keeps a lease alive, and gives its address up when that fails (RFC 2131, section 4.4.5).

use core::net::Ipv4Addr;

use ibv_hermit::platform::Cycles;
use ibv_hermit_hal::ethernet::FrameSink;
use smoltcp::wire::DhcpMessageType;

use super::message::{PACKET_LEN, Reply, Request, Transaction};
use crate::link::Link;
use crate::{IpConfig, Stack};

const MIN_RETRY_SECONDS: u64 = 60;
/// Used if a server omits the lease time, although the RFC requires it.
const DEFAULT_LEASE_SECONDS: u32 = 120;

/// An address from a DHCP server. [`Stack::keep_lease`] renews it.
#[derive(Clone, Copy, Debug)]
pub struct Lease {
    ip: IpConfig,
    /// Overrides the router that the server names.
    gateway: Option<Ipv4Addr>,
    server: Ipv4Addr,
    name_server: Option<Ipv4Addr>,
    hz: u64,
    /// The last request, until it is answered.
    transaction: Option<Transaction>,
    next_request: Cycles,
    rebind_at: Cycles,
    expires_at: Cycles,
}

impl Lease {
    /// The lease that an ACK grants. Its times count from `requested_at`.
    pub(super) fn new(
        ack: &Reply,
        prefix_len: u8,
        gateway: Option<Ipv4Addr>,
        requested_at: Cycles,
        hz: u64,
    ) -> Self {
        let routed = IpConfig { address: ack.address, prefix_len, gateway: ack.router };
        // Ignore an unreachable router: the address still works on the local network.
        let router = ack.router.filter(|_| routed.check().is_ok());

        let seconds = u64::from(ack.lease_seconds.unwrap_or(DEFAULT_LEASE_SECONDS));
        let rebind = ack.rebind_seconds.map(u64::from).filter(|&rebind| rebind < seconds);
        let rebind = rebind.unwrap_or(seconds * 7 / 8);
        let renew = ack.renew_seconds.map_or(seconds / 2, u64::from).min(rebind).max(1);
        let after = |seconds: u64| requested_at.saturating_add(seconds.saturating_mul(hz));
        Self {
            ip: IpConfig { gateway: gateway.or(router), ..routed },
            gateway,
            server: ack.server,
            name_server: ack.name_server,
            hz,
            transaction: None,
            next_request: after(renew),
            rebind_at: after(rebind),
            expires_at: after(seconds),
        }
    }

    /// The settings for the interface.
    pub fn ip(&self) -> IpConfig {
        self.ip
    }

    /// The time at which [`renew`](Self::renew) next has work, or the lease expires.
    pub(crate) fn due(&self) -> Cycles {
        self.next_request.min(self.expires_at)
    }

    /// Sends a renewal request if one is due: to the lease's server, or by broadcast from T2 on.
    pub(crate) fn renew(&mut self, link: &mut Link<'_, impl FrameSink>) {
        let now = link.now;
        if now < self.next_request || link.sink.buffer().is_none() {
            return;
        }
        let (to, limit) = if now < self.rebind_at {
            (self.server, self.rebind_at)
        } else {
            (Ipv4Addr::BROADCAST, self.expires_at)
        };
        let transaction = self.transaction.insert(Transaction::new(link.addresses.mac, now));
        let request = Request::Extend { address: self.ip.address, to };
        link.send(PACKET_LEN, |packet| transaction.emit(request, packet));
        let pause = (limit.saturating_sub(now) / 2).max(MIN_RETRY_SECONDS * self.hz);
        self.next_request = (now + pause).min(limit);
    }

    /// Returns the lease as updated by `frame`, which may be any frame; `None` if it has ended.
    fn after(self, frame: &[u8], now: Cycles) -> Option<Self> {
        if now >= self.expires_at {
            return None;
        }
        let answered = self.transaction.and_then(|sent| Some((sent.start, sent.parse(frame)?)));
        let Some((requested_at, reply)) = answered else { return Some(self) };
        match reply.kind {
            DhcpMessageType::Ack if reply.address == self.ip.address => {
                let prefix_len = reply.prefix_len.unwrap_or(self.ip.prefix_len);
                Some(Self::new(&reply, prefix_len, self.gateway, requested_at, self.hz))
            }
            // Peers and queue pairs know the old address, so a new one is of no use.
            DhcpMessageType::Ack | DhcpMessageType::Nak => None,
            _ => Some(self),
        }
    }
}

impl Stack {
    /// Renews the lease of the stack's IPv4 address from now on. If the lease ends anyway, the
    /// stack stops using the address, and the listeners and connections on that address fail.
    pub fn keep_lease(&mut self, lease: Lease) {
        self.lease = Some(lease);
        self.due = 0;
    }

    /// The name server that came with the lease.
    pub fn name_server(&self) -> Option<Ipv4Addr> {
        self.lease?.name_server
    }

    /// Handles the lease's expiry, and a server's reply if `frame` is one.
    pub(crate) fn follow_lease(&mut self, frame: &[u8], now: Cycles) {
        let Some(lease) = self.lease else { return };
        self.lease = lease.after(frame, now);
        let ip = self.lease.map(|lease| lease.ip);
        if ip != self.addresses.ipv4 {
            self.addresses.ipv4 = ip;
            self.apply_addresses();
        }
        if ip.is_none() {
            self.connections.iter_mut().for_each(|it| it.lose_ipv4(&mut self.sockets));
            self.streams.lose_ipv4(&mut self.sockets);
        }
    }
}
