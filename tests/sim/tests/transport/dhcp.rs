//! A DHCP lease over its whole life. The client's side has the lease, and the test plays the server.

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::rc::Rc;

use hermit_perftest_sim::rig::{Rig, Terms};
use hermit_perftest_sim::{Frame, SECOND, Side};
use ibv_hermit::{AsyncEvent, Mac, QpState, Transport};
use ibv_hermit_hal::ethernet::{FrameSink, Nic};
use ibv_hermit_hal::tcp::{Tcp, TcpError};
use ibv_hermit_net::{SocketError, dhcp};
use smoltcp::wire::{DhcpMessageType, DhcpPacket, DhcpRepr, Ipv4Packet};

use crate::with_stack;

const LEASE_SECONDS: u32 = 1000;
const MESSAGE_OFFSET: usize = 42;
const OWN: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 2);
const SERVER: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);

fn is_request(frame: &[u8]) -> bool {
    frame.get(34..38) == Some(&[0, 68, 0, 67])
}

/// The server's reply to the request in a frame.
fn reply(request: &[u8], kind: DhcpMessageType, address: Ipv4Addr) -> Vec<u8> {
    let packet = DhcpPacket::new_checked(&request[MESSAGE_OFFSET..]).unwrap();
    let message = DhcpRepr {
        message_type: kind,
        your_ip: address,
        server_identifier: Some(SERVER),
        subnet_mask: Some(Ipv4Addr::new(255, 255, 255, 0)),
        lease_duration: Some(LEASE_SECONDS),
        ..DhcpRepr::parse(&packet).unwrap()
    };
    // The request has the right lengths. Its UDP checksum becomes 0, which means none.
    let mut frame = request.to_vec();
    frame[..12].copy_from_slice(&[[0xff; 6], Side::Server.endpoint().mac.0].concat());
    frame[34..38].rotate_left(2);
    frame[40..].fill(0);
    message.emit(&mut DhcpPacket::new_unchecked(&mut frame[MESSAGE_OFFSET..])).unwrap();
    let mut ip = Ipv4Packet::new_unchecked(&mut frame[14..]);
    ip.set_src_addr(SERVER);
    ip.set_dst_addr(Ipv4Addr::BROADCAST);
    ip.fill_checksum();
    frame
}

/// A card on which a server offers the address and then grants it.
struct FirstContact {
    buffer: [u8; 1518],
    replies: Vec<DhcpMessageType>,
    reply: Option<Vec<u8>>,
}

impl FrameSink for FirstContact {
    fn buffer(&mut self) -> Option<&mut [u8]> {
        Some(&mut self.buffer)
    }

    fn commit(&mut self, len: usize) {
        self.reply = Some(reply(&self.buffer[..len], self.replies.remove(0), OWN));
    }
}

impl Nic for FirstContact {
    fn mac(&self) -> Mac {
        Side::Client.endpoint().mac
    }

    fn mtu(&self) -> u16 {
        1500
    }

    fn link_up(&self) -> bool {
        true
    }

    fn receive<R>(&mut self, consume: impl FnOnce(&mut [u8]) -> R) -> Option<R> {
        self.reply.take().map(|mut frame| consume(&mut frame))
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

/// A side that has a fresh lease and waits for a client.
struct Leased {
    rig: Rig,
    frames: Rc<RefCell<Vec<Frame>>>,
}

impl Leased {
    fn new() -> Self {
        let rig = Rig::new(0, 1);
        let device = rig.client.context.device();
        let replies = vec![DhcpMessageType::Offer, DhcpMessageType::Ack];
        let mut card = FirstContact { buffer: [0; _], replies, reply: None };
        let lease = dhcp::lease(&mut card, device, None).unwrap();
        assert_eq!((lease.ip().address, lease.ip().prefix_len), (OWN, 24));
        with_stack(device, |stack| stack.keep_lease(lease));
        device.listen(1).unwrap();
        Self { frames: rig.world.record(), rig }
    }

    /// Runs until a second after `time`, and returns the requests since the last call.
    fn requests_until(&self, time: u64) -> Vec<Frame> {
        while self.rig.world.now() < (time + 1) * SECOND {
            self.rig.step(SECOND / 10);
        }
        self.frames.take().into_iter().filter(|frame| is_request(&frame.bytes)).collect()
    }

    fn answer(&self, request: &Frame, kind: DhcpMessageType, address: Ipv4Addr) {
        self.rig.world.inject(Side::Client, reply(&request.bytes, kind, address));
        self.rig.settle();
    }

    fn waiting(&self) -> Result<(), TcpError> {
        self.rig.client.context.device().peer().map(drop)
    }
}

/// The second in which each was sent, and to whom.
fn schedule(requests: &[Frame]) -> Vec<(u64, Ipv4Addr)> {
    let destination = |frame: &Frame| Ipv4Packet::new_unchecked(&frame.bytes[14..]).dst_addr();
    requests.iter().map(|frame| (frame.time / SECOND, destination(frame))).collect()
}

#[test]
fn a_lease_is_renewed_at_half_its_time_for_as_long_as_the_server_agrees() {
    let leased = Leased::new();
    for time in [500, 1000, 1500, 2000] {
        let requests = leased.requests_until(time);
        assert_eq!(schedule(&requests), [(time, SERVER)]);
        let packet = DhcpPacket::new_checked(&requests[0].bytes[MESSAGE_OFFSET..]).unwrap();
        let request = DhcpRepr::parse(&packet).unwrap();
        assert_eq!((request.message_type, request.client_ip), (DhcpMessageType::Request, OWN));
        assert_eq!((request.requested_ip, request.server_identifier), (None, None));

        leased.answer(&requests[0], DhcpMessageType::Ack, OWN);
    }
    assert_eq!(leased.waiting(), Ok(()));
}

#[test]
fn without_an_answer_it_is_rebound_with_any_server() {
    let leased = Leased::new();

    let requests = leased.requests_until(990);

    let renewals = [500, 687, 781, 841].map(|time| (time, SERVER));
    let rebindings = [875, 937].map(|time| (time, Ipv4Addr::BROADCAST));
    assert_eq!(schedule(&requests), [&renewals[..], &rebindings].concat());
    leased.answer(&requests[5], DhcpMessageType::Ack, OWN);
    assert_eq!(schedule(&leased.requests_until(1437)), [(1437, SERVER)]);
    assert_eq!(leased.waiting(), Ok(()));
}

#[test]
fn a_refusal_or_another_address_ends_it_at_once() {
    let other = Ipv4Addr::new(10, 77, 0, 3);
    for (kind, address) in [(DhcpMessageType::Nak, OWN), (DhcpMessageType::Ack, other)] {
        let leased = Leased::new();

        leased.answer(&leased.requests_until(500)[0], kind, address);

        assert_eq!(leased.waiting(), Err(TcpError::LeaseEnded));
    }
}

#[test]
fn nothing_uses_the_address_after_its_lease() {
    let leased = Leased::new();
    let Rig { server, client, .. } = &leased.rig;
    let [_, qp] = leased.rig.pair(Transport::Rc, Terms::default());
    let device = client.context.device();
    with_stack(device, |stack| stack.open_listener(Some(OWN.into()), 2, 1)).unwrap();
    let stream = with_stack(server.context.device(), |stack| stack.dial((OWN, 2).into(), None, 3));
    leased.requests_until(998);
    assert_eq!(with_stack(server.context.device(), |stack| stack.check(stream?)), Ok(()));
    let stream = with_stack(device, |stack| stack.accept(2)).unwrap();
    assert_eq!(leased.waiting(), Ok(()));

    leased.requests_until(1000);

    assert_eq!(leased.waiting(), Err(TcpError::LeaseEnded));
    assert_eq!(device.listen(1), Err(TcpError::LeaseEnded));
    assert_eq!(device.connect((SERVER, 1).into()), Err(TcpError::LeaseEnded));
    assert_eq!(with_stack(device, |stack| stack.accept(2)), Err(SocketError::LeaseEnded));
    assert_eq!(with_stack(device, |stack| stack.check(stream)), Err(SocketError::LeaseEnded));
    assert_eq!(client.context.gid(1, 1), Ok(None));
    assert_eq!(qp.state(), QpState::Error);
    assert_eq!(client.context.async_event(), Some(AsyncEvent::QpFatal(qp.number())));

    // Neither TCP nor ARP gets an answer.
    leased.rig.run_for(100 * SECOND);
    server.context.device().connect((OWN, 1).into()).unwrap();
    leased.rig.run_for(10 * SECOND);
    assert!(leased.frames.borrow().iter().all(|frame| frame.from == Side::Server));
}
