//! The running switch, with guests that behave and guests that do not.

mod guest;

use std::io::{self, Read, Write};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use guest::*;
use hermit_perftest_switch::{Core, Impairments, Protocol, Switch, framing};

const TIMEOUT: Duration = Duration::from_secs(60);

/// Also returns its complaints.
fn start(core: Core) -> (Switch, Receiver<String>) {
    let (sender, complaints) = mpsc::channel();
    let complain = move |text| _ = sender.send(text);
    (Switch::start(Impairments::default(), 0, core, complain).unwrap(), complaints)
}

fn frame(to: u8, from: u8, number: u16) -> Vec<u8> {
    let payload = number.to_be_bytes().repeat(24 + usize::from(number) % 700);
    [&[2, 0, 0, 0, 0, to, 2, 0, 0, 0, 0, from][..], &payload].concat()
}

/// Two guests with the addresses 1 and 2, which the switch has learned.
fn pair(switch: &Switch) -> [Guest; 2] {
    let [mut one, mut other] = [(); 2].map(|()| Guest::boot(switch, 1));
    exchange(&mut one, &mut other, 1);
    [one, other]
}

/// The receiver offers one buffer at a time, so the sender is paused often.
fn exchange(one: &mut Guest, other: &mut Guest, count: u16) {
    let stream = |sender: &mut Guest, receiver: &mut Guest, to, from| {
        thread::scope(|scope| {
            scope.spawn(|| (0..count).for_each(|number| sender.send(&frame(to, from, number))));
            for number in 0..count {
                let is_theirs = |frame: &Vec<u8>| frame.get(6..12) == Some(&[2, 0, 0, 0, 0, from]);
                let received = std::iter::repeat_with(|| receiver.receive(RECEIVE)).find(is_theirs);
                assert_eq!(received, Some(frame(to, from, number)));
            }
        });
    };
    stream(one, other, 2, 1);
    stream(other, one, 1, 2);
}

#[test]
fn frames_arrive_whole_and_in_order_whether_the_switch_sleeps_or_polls() {
    for (core, guests_halt) in
        [(Core::Shared, false), (Core::Shared, true), (Core::Spare(None), false)]
    {
        let (switch, complaints) = start(core);
        switch.set_guests_halt(guests_halt);
        let [mut one, mut other] = pair(&switch);
        exchange(&mut one, &mut other, 300);
        // Only the first buffer's use passes the event index, which this driver never moves.
        assert_eq!([one.interrupts(RECEIVE), one.interrupts(TRANSMIT)], [1, 1]);
        assert_eq!(complaints.try_recv().ok(), None);
    }
}

#[test]
fn a_chain_crosses_to_a_socket_and_into_the_capture() {
    let (switch, _) = start(Core::Shared);
    let (mut capture, file) = io::pipe().unwrap();
    switch.record(file).unwrap();
    let mut guest = Guest::boot(&switch, 1);
    let mut socket = switch.connect(Protocol::Frames).unwrap();
    let sent = frame(2, 1, 7);
    let buffer = Guest::buffer(TRANSMIT, 0);
    guest.poke(buffer + 12, &sent);
    // The first part ends inside the virtio-net header.
    guest.describe(TRANSMIT, 0, (buffer, 5), HAS_NEXT, 3);
    guest.describe(TRANSMIT, 3, (buffer + 5, 20), HAS_NEXT, 1);
    guest.describe(TRANSMIT, 1, (buffer + 25, sent.len() as u32 - 13), 0, 0);
    guest.offer(TRANSMIT, 0);
    assert_eq!(framing::read(&mut socket).unwrap(), sent);

    let mut bytes = Vec::new();
    let too_long = [frame(1, 2, 0), vec![0; BUFFER_LEN as usize]].concat();
    [&too_long, &frame(1, 2, 8)].into_iter().for_each(|frame| framing::append(&mut bytes, frame));
    bytes.iter().for_each(|&byte| socket.write_all(&[byte]).unwrap());
    assert_eq!(guest.receive(RECEIVE), frame(1, 2, 8));

    drop((switch, guest, socket));
    let mut recorded = Vec::new();
    capture.read_to_end(&mut recorded).unwrap();
    assert_eq!(recorded[24 + 16..][..sent.len()], sent);
    assert!(recorded.ends_with(&frame(1, 2, 8)));
}

#[test]
fn roce_goes_to_the_queue_that_its_qp_number_names() {
    let (switch, _) = start(Core::Shared);
    let mut sender = Guest::boot(&switch, 1);
    let mut receiver = Guest::boot(&switch, 3);
    let roce = |qp: u32| {
        let mut frame = frame(2, 1, 0);
        frame[12..15].copy_from_slice(&[8, 0, 0x45]);
        frame[23] = 17;
        frame[36..38].copy_from_slice(&4791u16.to_be_bytes());
        frame[46..50].copy_from_slice(&qp.to_be_bytes());
        frame
    };
    let cases = [
        (roce(0x18_0011), 2),
        (roce(0x10_0011), 1),
        (roce(0x08_0011), 0),
        (roce(0x13), 1),
        (frame(2, 1, 5), 0),
    ];
    for (frame, pair) in cases {
        sender.send(&frame);
        assert_eq!(receiver.receive(2 * pair), frame);
    }
}

#[test]
fn a_guest_that_corrupts_its_rings_is_cut_off_and_the_others_go_on() {
    type Damage = (usize, (u64, u32), u16, u16, &'static str);
    let buffer = Guest::buffer(TRANSMIT, 0);
    let damages: [Damage; 9] = [
        (TRANSMIT, (MEMORY_LEN - 50, 100), 0, 0, "outside its memory"),
        (TRANSMIT, (u64::MAX - 20, 100), 0, 0, "outside its memory"),
        (TRANSMIT, (buffer, u32::MAX), 0, 0, "too long"),
        (TRANSMIT, (buffer, 0), HAS_NEXT, 0, "has no end"),
        (TRANSMIT, (buffer, 60), HAS_NEXT, RING_SIZE, "has no end"),
        (TRANSMIT, (area(TRANSMIT), 16), 4, 0, "has no end"),
        (RECEIVE, (MEMORY_LEN - 20, 100), WRITABLE, 0, "outside its memory"),
        (RECEIVE, (buffer, BUFFER_LEN), 0, 0, "read-only"),
        (RECEIVE, (buffer, 0), WRITABLE | HAS_NEXT, 0, "has no end"),
    ];
    let (switch, complaints) = start(Core::Shared);
    let [mut one, mut other] = pair(&switch);
    for (queue, place, flags, next, cause) in damages {
        let mut rogue = Guest::boot(&switch, 1);
        rogue.describe(queue, 0, place, flags, next);
        rogue.offer(queue, 0);
        one.send(&frame(3, 7, 0));
        let complaint = complaints.recv_timeout(TIMEOUT).unwrap();
        assert!(complaint.contains(cause), "{complaint}, and not {cause}");
        exchange(&mut one, &mut other, 20);
    }

    let rogue = Guest::boot(&switch, 1);
    rogue.poke(area(TRANSMIT) + AVAILABLE + 2, &1000u16.to_le_bytes());
    rogue.ring(TRANSMIT);
    assert!(complaints.recv_timeout(TIMEOUT).unwrap().contains("ring is corrupt"));
    for protocol in [Protocol::VhostUser, Protocol::Frames] {
        let mut socket = switch.connect(protocol).unwrap();
        socket.write_all(&[0xee; 64]).unwrap();
        complaints.recv_timeout(TIMEOUT).unwrap();
        exchange(&mut one, &mut other, 20);
    }
}

#[test]
fn random_rings_cost_the_others_no_frame() {
    let (switch, _) = start(Core::Shared);
    let [mut one, mut other] = pair(&switch);
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let mut rogue = Guest::boot(&switch, 1);
        for queue in [RECEIVE, TRANSMIT] {
            for index in 0..RING_SIZE {
                let place = (random.u64(..MEMORY_LEN + 9000), random.u32(..) >> random.u32(16..32));
                rogue.describe(queue, index, place, random.u16(..8), random.u16(..=RING_SIZE));
            }
            (0..random.u8(..12)).for_each(|_| rogue.offer(queue, random.u16(..=RING_SIZE)));
        }
        one.send(&frame(3, 7, 0));
        exchange(&mut one, &mut other, 3);
    }
}

#[test]
fn a_guest_that_stops_or_dies_holds_up_nobody_for_good() {
    let (switch, complaints) = start(Core::Shared);
    let [mut one, mut other] = pair(&switch);
    let mut stopped = Guest::boot(&switch, 1);
    stopped.send(&frame(1, 3, 0));
    one.receive(RECEIVE);
    // A QEMU that stops in the middle of a message.
    let mut halfway = switch.connect(Protocol::VhostUser).unwrap();
    halfway.write_all(&[1, 0, 0, 0, 1]).unwrap();

    (0..1000).for_each(|number| one.send(&frame(3, 1, number)));
    exchange(&mut one, &mut other, 100);
    assert_eq!(complaints.try_recv().ok(), None);

    stopped.send(&frame(1, 3, 9));
    drop(stopped);
    assert_eq!(one.receive(RECEIVE), frame(1, 3, 9));
    exchange(&mut one, &mut other, 100);
}
