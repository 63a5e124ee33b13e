//! The bridge on virtual time.

use std::time::Duration;

use hermit_perftest_switch::{Bridge, Egress, Impairments, PortId};

const BROADCAST: u8 = 0xff;
const MILLISECOND: u64 = 1_000_000;

/// Notes the port and the tag of each frame. The ports in `full` refuse all.
#[derive(Default)]
struct Ports {
    full: Vec<PortId>,
    delivered: Vec<(PortId, u32)>,
}

impl Egress<u32> for Ports {
    fn deliver(&mut self, to: PortId, tag: u32, _: &[u8]) -> bool {
        let has_room = !self.full.contains(&to);
        self.delivered.extend(has_room.then_some((to, tag)));
        has_room
    }
}

fn frame(to: u8, from: u8) -> Vec<u8> {
    let address = |host| if host == BROADCAST { [0xff; 6] } else { [2, 0, 0, 0, 0, host] };
    [&address(to)[..], &address(from), &[0; 48]].concat()
}

/// The host of each port has that port's number as its address, and is known.
fn bridge(ports: usize, impairments: Impairments, seed: u64) -> Bridge<u32> {
    let mut bridge = Bridge::new(Impairments::default(), seed);
    for _ in 0..ports {
        let port = bridge.add_port();
        bridge.forward(port, 0, &frame(BROADCAST, port as u8), 0, &mut Ports::default());
    }
    bridge.impairments = impairments;
    bridge
}

fn reached(bridge: &mut Bridge<u32>, from: PortId, frame: &[u8]) -> Vec<PortId> {
    let mut ports = Ports::default();
    bridge.forward(from, 0, frame, 0, &mut ports);
    ports.delivered.iter().map(|&(port, _)| port).collect()
}

/// The tags that arrive, in order, when port 0 sends a frame to port 1 every 10 us.
fn arrivals(impairments: Impairments, seed: u64) -> Vec<u32> {
    let mut bridge = bridge(2, impairments, seed);
    let mut ports = Ports::default();
    for tag in 0..10_000 {
        bridge.forward(0, tag, &frame(1, 0), u64::from(tag) * 10_000, &mut ports);
        bridge.release(1, u64::from(tag) * 10_000, &mut ports);
    }
    bridge.release(1, u64::MAX, &mut ports);
    ports.delivered.iter().map(|&(_, tag)| tag).collect()
}

#[test]
fn a_known_address_gets_its_frames_alone_and_any_other_is_flooded() {
    let bridge = &mut bridge(4, Impairments::default(), 0);
    assert_eq!(reached(bridge, 0, &frame(2, 0)), [2]);
    assert_eq!(reached(bridge, 1, &frame(BROADCAST, 1)), [0, 2, 3]);
    assert_eq!(reached(bridge, 1, &frame(9, 1)), [0, 2, 3]);
    assert_eq!(reached(bridge, 1, &frame(1, 1)), [0usize; 0]);
    assert_eq!(reached(bridge, 1, &frame(2, 1)[..11]), [0usize; 0]);
}

#[test]
fn no_guest_takes_the_address_of_another_or_fills_the_table() {
    let bridge = &mut bridge(3, Impairments::default(), 0);
    reached(bridge, 2, &frame(0, 1));
    assert_eq!(reached(bridge, 0, &frame(1, 0)), [1]);

    let invented =
        |number: u16| [&[2, 0, 0, 0, 0, 0, 6, 0, 0, 0][..], &number.to_be_bytes()].concat();
    (0..1000).for_each(|number| _ = reached(bridge, 2, &invented(number)));
    let to = |number| [&invented(number)[6..], &frame(0, 0)[6..]].concat();
    assert_eq!(reached(bridge, 0, &to(254)), [2]);
    assert_eq!(reached(bridge, 0, &to(255)), [1, 2]);
}

#[test]
fn frames_for_a_guest_that_has_gone_reach_only_a_port_that_has_not_spoken() {
    let bridge = &mut bridge(3, Impairments::default(), 0);
    bridge.remove_port(1);
    assert_eq!(reached(bridge, 0, &frame(1, 0)), [0usize; 0]);
    assert_eq!([bridge.add_port(), bridge.add_port()], [1, 3]);
    assert_eq!(reached(bridge, 0, &frame(1, 0)), [1, 3]);
    reached(bridge, 3, &frame(0, 1));
    assert_eq!(reached(bridge, 0, &frame(1, 0)), [3]);
}

#[test]
fn between_two_ports_a_full_one_pauses_its_sender_for_good_and_loses_nothing() {
    let mut bridge = bridge(2, Impairments::default(), 0);
    let mut ports = Ports { full: vec![1], ..Ports::default() };
    let mut sent = 0;
    while !bridge.is_paused(0, 0) {
        bridge.forward(0, sent, &frame(1, 0), 0, &mut ports);
        bridge.release(1, 0, &mut ports);
        sent += 1;
    }
    assert_eq!((sent, bridge.next_timeout(0)), (64, None));
    assert!(bridge.is_paused(0, u64::MAX) && !bridge.is_paused(1, 0));

    ports.full.clear();
    bridge.release(1, 0, &mut ports);
    assert_eq!(ports.delivered, Vec::from_iter((0..sent).map(|tag| (1, tag))));
    assert!(!bridge.is_paused(0, 0));
}

#[test]
fn a_stuck_port_holds_up_a_sender_once_and_a_broadcast_never() {
    let mut bridge = bridge(3, Impairments::default(), 0);
    let mut ports = Ports { full: vec![1], ..Ports::default() };
    let mut send = |bridge: &mut Bridge<u32>, from: PortId, to, now| {
        for _ in 0..100 {
            bridge.forward(from, 0, &frame(to, from as u8), now, &mut ports);
            bridge.release(1, now, &mut ports);
        }
    };
    send(&mut bridge, 2, BROADCAST, 0);
    send(&mut bridge, 0, 1, 0);
    assert_eq!([bridge.is_paused(0, 0), bridge.is_paused(2, 0)], [true, false]);
    assert_eq!(bridge.next_timeout(0), Some(100 * MILLISECOND));

    send(&mut bridge, 0, 1, 100 * MILLISECOND);
    assert!(!bridge.is_paused(0, 100 * MILLISECOND));
    let mut woken = Ports::default();
    bridge.release(1, 100 * MILLISECOND, &mut woken);
    assert_eq!(woken.delivered.len(), 164, "what came after the watchdog's timeout is dropped");
}

#[test]
fn loss_takes_its_share_and_the_seed_decides_which_frames() {
    let lossy = Impairments { loss: 0.02, ..Impairments::default() };
    let arrived = arrivals(lossy, 1);
    assert!((150..250).contains(&(10_000 - arrived.len())) && arrived.is_sorted());
    assert_eq!(arrived, arrivals(lossy, 1));
    assert_ne!(arrived, arrivals(lossy, 2));
}

#[test]
fn reordering_holds_back_its_share_and_loses_nothing() {
    let longest_hold = Duration::from_millis(1);
    let mut arrived =
        arrivals(Impairments { reordering: 0.1, longest_hold, ..Default::default() }, 1);
    let mut newest = 0;
    let mut lags = Vec::new();
    for &tag in &arrived {
        newest = tag.max(newest);
        lags.extend((tag < newest).then(|| newest - tag));
    }
    assert!((900..1100).contains(&lags.len()) && lags.iter().all(|&lag| lag <= 100), "{lags:?}");
    arrived.sort_unstable();
    assert!(arrived.into_iter().eq(0..10_000));
}

#[test]
fn a_delayed_frame_is_due_exactly_then_and_a_long_link_pauses_nobody() {
    let delay = Duration::from_millis(3);
    let mut bridge = bridge(2, Impairments { delay, ..Impairments::default() }, 0);
    let mut ports = Ports::default();
    (0..5000).for_each(|tag| bridge.forward(0, tag, &frame(1, 0), 7, &mut ports));
    let due = 3 * MILLISECOND + 7;
    assert_eq!(bridge.next_timeout(7), Some(due));
    assert!(!bridge.is_paused(0, 7) && !bridge.release(1, due - 1, &mut ports));
    assert!(bridge.release(1, due, &mut ports) && ports.delivered.len() == 5000);
}
