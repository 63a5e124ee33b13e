//! An address by DHCP, taken on a card before a device starts on it. The lease is never renewed.

use alloc::vec::Vec;
use core::time::Duration;

use ibv_hermit::ethernet::Nic;
use ibv_hermit::platform::Clock;
use smoltcp::iface::{Config, Interface, SocketSet};
use smoltcp::socket::dhcpv4::{Event, RetryConfig, Socket};
use smoltcp::time::Instant;
use smoltcp::wire::EthernetAddress;

use crate::link::Link;
use crate::{Inbox, IpConfig};

/// A link may take seconds to come up, and a switch's spanning tree 30 more to open the port.
const PATIENCE: Duration = Duration::from_secs(40);
const REPEAT_AFTER: Duration = Duration::from_secs(1);

/// Why there is no lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DhcpError {
    /// The link did not come up.
    #[error("no address by DHCP: the link is still down after {} s; check the cable", PATIENCE.as_secs())]
    LinkDown,
    /// No server completed the exchange.
    #[error("no DHCP server gave an address in {} s; give one with --ip CIDR", PATIENCE.as_secs())]
    NoAnswer,
    /// The card or the lease cannot work.
    #[error("no usable address by DHCP: {0}")]
    Unusable(#[from] ibv_hermit::Error),
}

/// Asks until a server grants an address. All other frames that arrive meanwhile are dropped.
pub fn lease(nic: &mut impl Nic, clock: &impl Clock) -> Result<IpConfig, DhcpError> {
    let mac = EthernetAddress(nic.mac().0);
    if !mac.is_unicast() {
        return Err(ibv_hermit::Error::Invalid("the card needs a unicast MAC address").into());
    }
    let (start, deadline) = (clock.now(), clock.after(PATIENCE));
    let mut inbox = Inbox::new(nic.mtu())?;
    let mut config = Config::new(mac.into());
    config.random_seed = start;
    let mut interface = Interface::new(config, &mut Link::new(&mut inbox, nic), Instant::ZERO);

    let mut retries = RetryConfig::default();
    retries.discover_timeout = (REPEAT_AFTER * 2).into();
    retries.initial_request_timeout = REPEAT_AFTER.into();
    let mut client = Socket::new();
    client.set_retry_config(retries);
    let mut sockets = SocketSet::new(Vec::new());
    let client = sockets.add(client);

    while clock.now() < deadline {
        let micros = u128::from(clock.now() - start) * 1_000_000 / u128::from(clock.hz());
        nic.receive(|frame| inbox.push(frame));
        let mut link = Link::new(&mut inbox, nic);
        interface.poll(Instant::from_micros(micros as i64), &mut link, &mut sockets);
        nic.flush();
        if let Some(Event::Configured(lease)) = sockets.get_mut::<Socket>(client).poll() {
            let (address, prefix_len) = (lease.address.address(), lease.address.prefix_len());
            let routed = IpConfig { address, prefix_len, gateway: lease.router };
            // A router that cannot be reached still leaves the local network.
            let ip = routed.check().map_or(IpConfig { gateway: None, ..routed }, |()| routed);
            return Ok(ip.check().map(|()| ip)?);
        }
    }
    Err(if nic.link_up() { DhcpError::NoAnswer } else { DhcpError::LinkDown })
}

#[cfg(test)]
mod tests {
    use core::cell::Cell;

    use ibv_hermit::Mac;
    use ibv_hermit::ethernet::FrameSink;
    use ibv_hermit::platform::Cycles;

    use super::*;

    /// Every reading takes a millisecond.
    struct Hurried(Cell<Cycles>);

    impl Clock for Hurried {
        fn now(&self) -> Cycles {
            self.0.replace(self.0.get() + 1)
        }

        fn hz(&self) -> u64 {
            1000
        }
    }

    /// A link that only echoes a part of what was sent last.
    struct Echo {
        frame: [u8; 1518],
        sent: usize,
        echoed: usize,
        up: bool,
    }

    impl FrameSink for Echo {
        fn buffer(&mut self) -> Option<&mut [u8]> {
            Some(&mut self.frame)
        }

        fn commit(&mut self, _len: usize) {
            self.sent += 1;
        }
    }

    impl Nic for Echo {
        fn mac(&self) -> Mac {
            Mac([2, 0, 0, 0, 0, 1])
        }

        fn mtu(&self) -> u16 {
            1500
        }

        fn link_up(&self) -> bool {
            self.up
        }

        fn receive<R>(&mut self, consume: impl FnOnce(&[u8]) -> R) -> Option<R> {
            self.echoed += 1;
            Some(consume(&self.frame[..self.echoed % 400]))
        }

        fn flush(&mut self) {}

        fn drained(&mut self) -> bool {
            true
        }

        fn arm(&mut self, _for_room: bool) -> bool {
            true
        }
    }

    #[test]
    fn without_a_server_it_asks_again_and_then_names_the_cause() {
        for (up, error) in [(true, DhcpError::NoAnswer), (false, DhcpError::LinkDown)] {
            let mut card = Echo { frame: [0; 1518], sent: 0, echoed: 0, up };
            assert_eq!(lease(&mut card, &Hurried(Cell::new(0))), Err(error));
            assert_eq!(card.sent, 20);
        }
    }
}
