//! A DHCP client (RFC 2131). [`lease`] takes an address on a card before a device starts on it, and
//! the device's stack then renews it. smoltcp's client would need a neighbour cache of its own.

mod message;
mod renewal;

use core::net::Ipv4Addr;
use core::time::Duration;

use ibv_hermit::platform::Clock;
use ibv_hermit::{Error, Mac};
use ibv_hermit_hal::ethernet::{HEADER_LEN, Nic};
use smoltcp::wire::{DhcpMessageType, EthernetAddress, EthernetProtocol};

use self::message::{PACKET_LEN, Request, Transaction};
pub use self::renewal::Lease;
use crate::addresses::is_unicast;
use crate::link::write_header;

/// A link may take seconds to come up, and a switch's spanning tree 30 more to open the port.
const TIMEOUT: Duration = Duration::from_secs(40);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
/// The client abandons an offer after this many unanswered requests.
const REQUESTS_PER_OFFER: u32 = 4;

/// Why there is no lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DhcpError {
    /// The link did not come up.
    #[error("no address by DHCP: the link is still down after {} s; check the cable", TIMEOUT.as_secs())]
    LinkDown,
    /// No server completed the exchange.
    #[error("no DHCP server gave an address in {} s; give one with --ip CIDR", TIMEOUT.as_secs())]
    NoAnswer,
    /// The card or the lease cannot work.
    #[error("no usable address by DHCP: {0}")]
    Unusable(#[from] ibv_hermit::Error),
}

/// Requests an address until a server grants one or the timeout expires. All other frames that
/// arrive meanwhile are dropped. `gateway` overrides the router that the server names.
pub fn lease(
    nic: &mut impl Nic,
    clock: &impl Clock,
    gateway: Option<Ipv4Addr>,
) -> Result<Lease, DhcpError> {
    let mac = nic.mac();
    if !EthernetAddress(mac.0).is_unicast() {
        return Err(Error::Invalid("the card needs a unicast MAC address").into());
    }
    if usize::from(nic.mtu()) < PACKET_LEN {
        return Err(Error::Invalid("the link's MTU is too small").into());
    }
    let deadline = clock.after(TIMEOUT);
    let mut transaction = Transaction::new(mac, clock.now());
    let mut request = Request::Discover;
    let mut next_request = 0;
    let mut tries = 0;

    while clock.now() < deadline {
        if clock.now() >= next_request
            && let Some(frame) = nic.buffer()
        {
            if tries == REQUESTS_PER_OFFER {
                transaction = Transaction::new(mac, clock.now());
                request = Request::Discover;
                tries = 0;
            }
            write_header(frame, Mac::BROADCAST, mac, EthernetProtocol::Ipv4);
            transaction.emit(request, &mut frame[HEADER_LEN..][..PACKET_LEN]);
            nic.commit(HEADER_LEN + PACKET_LEN);
            next_request = clock.after(RETRY_INTERVAL);
            tries += 1;
        }
        nic.flush();
        let Some(reply) = nic.receive(|frame| transaction.parse(frame)).flatten() else { continue };
        match (request, reply.kind, reply.prefix_len) {
            (Request::Discover, DhcpMessageType::Offer, _) if is_unicast(reply.address) => {
                request = Request::Select { address: reply.address, server: reply.server };
                transaction.start = clock.now();
                next_request = 0;
                tries = 0;
            }
            (Request::Select { .. }, DhcpMessageType::Ack, Some(prefix_len)) => {
                let lease = Lease::new(&reply, prefix_len, gateway, transaction.start, clock.hz());
                lease.ip().check()?;
                return Ok(lease);
            }
            (Request::Select { .. }, DhcpMessageType::Nak, _) => tries = REQUESTS_PER_OFFER,
            _ => {}
        }
    }
    Err(if nic.link_up() { DhcpError::NoAnswer } else { DhcpError::LinkDown })
}

#[cfg(test)]
mod tests {
    use core::cell::Cell;

    use ibv_hermit::platform::Cycles;
    use ibv_hermit_hal::ethernet::FrameSink;

    use super::*;

    /// A clock that advances by a millisecond each time it is read.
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

        fn receive<R>(&mut self, consume: impl FnOnce(&mut [u8]) -> R) -> Option<R> {
            self.echoed += 1;
            Some(consume(&mut self.frame[..self.echoed % 400]))
        }

        fn flush(&mut self) {}

        fn drained(&mut self) -> bool {
            true
        }

        fn arm(&mut self, _for_room: bool) -> bool {
            true
        }

        fn shut_down(&mut self) {}
    }

    #[test]
    fn without_a_server_it_asks_again_and_then_names_the_cause() {
        for (up, error) in [(true, DhcpError::NoAnswer), (false, DhcpError::LinkDown)] {
            let mut card = Echo { frame: [0; 1518], sent: 0, echoed: 0, up };
            assert_eq!(lease(&mut card, &Hurried(Cell::new(0)), None).err(), Some(error));
            assert_eq!(card.sent, 20);
        }
    }
}
