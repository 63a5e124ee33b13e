//! Our rdma_cm against Linux's: perftest's `-R` and `-z` in the image, and the library itself
//! against stock rping and udaddy.

use std::net::IpAddr;

use hermit_perftest::linux::NATIVE_PATH;
use hermit_perftest::spec::Role;
use hermit_perftest_launch::Cidr;
use ibv_hermit::*;
use ibv_hermit_cm::{EventKind, Id, Manager, Parameters, PortSpace, Remote, UDP_QKEY};
use ibv_hermit_soft::Ipv6Config;

use crate::host_device::{self, HostDevice};
use crate::interoperation::pass_in_both_roles;
use crate::launcher::TIMEOUT;
use crate::linux_peer::LinuxPeer;

/// Of both rping and udaddy.
const PORT: u16 = 7174;
const OWN_IPV6: &str = "2001:db8::2";
const LINUXS_IPV6: &str = "2001:db8::1";

#[test]
#[ignore = "slow: it boots Linux once more"]
fn perftest_runs_over_rdma_cm_again_and_again_on_one_port() {
    let mut peer = LinuxPeer::boot(1500);
    let lines = [
        "ib_write_bw -R -s 5000 -T 104",
        "ib_write_lat -R",
        "ib_read_bw -R -s 5000 -b -q 3",
        "ib_atomic_lat -R",
        "ib_send_bw -R -s 5000 --use-srq",
        "ib_send_bw -R -c UD",
        "ib_send_lat -R -c UD",
        "ib_write_bw -z -c UC -s 5000",
        "ib_read_lat -z",
    ];
    lines.iter().for_each(|line| pass_in_both_roles(&mut peer, &format!("{line} -n 20")));
    let (client, _) =
        peer.pass(Role::Client, "ib_read_bw -R -n 200 -s 64 -b", "ib_read_bw -R -n 200 -s 64 -b");
    assert!(client.output.contains("Outstand reads  : 128"), "{}", client.output);
    // An emulated rxe can take longer over so many requests than the default retries last.
    pass_in_both_roles(&mut peer, "ib_write_bw -R -q 1026 -s 8 -n 5 -N -u 20");
    peer.bench
        .run(&peer.hermit_line("ib_write_lat -R 192.0.2.1"))
        .assert_failed(1, &["connection refused"]);
}

#[test]
#[ignore = "slow: it boots Hermit some twenty times"]
fn rdma_cm_runs_on_unequal_links_on_any_address_and_over_ipv6() {
    let mut peer = LinuxPeer::boot(9000);
    peer.hermit_options = "--ip 192.0.2.2/24 --ip6 2001:db8::2/64".into();
    let native = |line: &str| format!("{NATIVE_PATH} {line}");

    // Only Linux has jumbo frames, and stock perftest asks rdma_cm for them whatever -m says.
    for line in ["ib_write_bw -z -s 5000 -n 20", "ib_read_lat -R -n 20"] {
        pass_in_both_roles(&mut peer, line);
    }
    let line = "ib_write_bw -R -s 5000 -n 20";
    let (server, _) = peer.meet(Role::Server, line, line);
    server.assert_failed(1, &["path MTU of 4096", "only 1024", "--eth-mtu"]);
    for line in
        ["ib_read_bw -R -s 5000 -q 2 -n 20 --data_validation", "sample_stream -n 5 --values 999"]
    {
        for role in Role::BOTH {
            peer.pass(role, line, &native(line));
        }
    }

    peer.shell(
        "ip address add 198.51.100.1/24 dev eth0; ip address add 2001:db8::1/64 dev eth0; sleep 2",
    );
    let ipv6 = ["2001:db8::1", "2001:db8::2"];
    let link_local = ["fe80::c0ff:fe00:201", "fe80::c0ff:fe00:202"];
    for (hermits_ip, line, addresses) in [
        ("198.51.100.2", "ib_send_lat -R -c UD", ["198.51.100.1", "198.51.100.2"]),
        ("192.0.2.2", "ib_write_bw -R -s 5000 --ipv6-addr", ipv6),
        ("192.0.2.2", "ib_send_lat -R -c UD --ipv6-addr", link_local),
    ] {
        peer.hermit_options = format!("--ip {hermits_ip}/24 --ip6 2001:db8::2/64");
        let line = format!("{line} -n 20");
        peer.start(&format!("exec {}", native(&line)), Role::Server);
        peer.bench.succeed(&peer.hermit_line(&format!("{line} {}", addresses[0])));
        peer.succeed();
        let server = peer.bench.start(&peer.hermit_line(&line)).wait_for("Waiting for client");
        peer.shell(&native(&format!("{line} {}", addresses[1])));
        assert_eq!(server.finish().status, 0, "{line}");
    }
}

/// One connected queue pair of the library, running in this process.
struct End {
    manager: Manager<HostDevice>,
    id: Id,
    remote: Remote,
    qp: QueuePair<HostDevice>,
    cq: CompletionQueue<HostDevice>,
    memory: MemoryRegion<HostDevice>,
    pd: ProtectionDomain<HostDevice>,
    context: Context<HostDevice>,
}

const INBOX: usize = 1024;

impl End {
    /// Starts `on_linux` in the other role.
    fn meet(peer: &mut LinuxPeer, role: Role, space: PortSpace, on_linux: &str) -> Self {
        Self::meet_at(peer, Cidr::SERVER.address.into(), role, space, on_linux)
    }

    fn meet_at(
        peer: &mut LinuxPeer,
        linux: IpAddr,
        role: Role,
        space: PortSpace,
        on_linux: &str,
    ) -> Self {
        let context = host_device::open(&peer.bench.folder().join("link"));
        let address = OWN_IPV6.parse().unwrap();
        context.device().set_ipv6(Ipv6Config { address, prefix_len: 64, gateway: None }).unwrap();
        let gid_index = if linux.is_ipv4() { 1 } else { 2 };
        let pd = context.create_pd().unwrap();
        let cq = context.create_cq(64).unwrap();
        let memory = pd.register(Buffer::new(4096).unwrap(), Access::all()).unwrap();
        let transport = if space == PortSpace::Tcp { Transport::Rc } else { Transport::Ud };
        let qp = pd.create_qp(&QpConfig::new(transport, &cq, 16)).unwrap();
        qp.modify(Transition::Init { port: 1, access: Access::all(), qkey: UDP_QKEY }).unwrap();
        qp.post_receive(
            [ReceiveRequest { id: 0, payload: Payload::Buffer(memory.sge(INBOX, 256)) }; 16],
        )
        .unwrap();

        let mut manager = Manager::new(&context, 1, gid_index).unwrap();
        let deadline = context.after(TIMEOUT);
        peer.start(on_linux, role.other());
        if role == Role::Server {
            manager.listen(space, PORT, 1).unwrap();
        } else {
            let id = manager.resolve(space, (linux, PORT)).unwrap();
            manager.connect(id, &qp, &Parameters::default()).unwrap();
        }
        let event = manager.wait(deadline).unwrap().unwrap();
        let remote = match event.kind {
            EventKind::ConnectRequest(_, remote) => {
                manager.accept(event.id, &qp, &Parameters::default()).map(|()| remote).unwrap()
            }
            EventKind::Established(remote) => remote,
            other => panic!("{other:?}"),
        };
        Self { manager, id: event.id, remote, qp, cq, memory, pd, context }
    }

    /// Passes over completions of other kinds.
    fn completion(&self, kind: CompletionKind) -> Completion {
        let mut found = [Completion::default()];
        let deadline = self.context.after(TIMEOUT);
        loop {
            assert!(self.context.now() < deadline, "no {kind:?} completes");
            if self.cq.poll(&mut found).unwrap() == 0 {
                self.context.idle(deadline);
            } else if found[0].kind == kind || found[0].status != Status::Success {
                assert_eq!(found[0].status, Status::Success);
                return found[0];
            }
        }
    }

    fn post(&self, operation: Operation, offset: usize, len: u32, destination: Destination) {
        let payload = Payload::Buffer(self.memory.sge(offset, len));
        self.qp
            .post_send([SendRequest::new(0, operation, payload).signalled(true).to(destination)])
            .unwrap();
    }

    fn bytes(&self, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.memory.read(offset, &mut bytes);
        bytes
    }

    /// rping's one message: an address, a key and a length.
    fn advertise(&self, offset: usize, len: u32) {
        let place = self.memory.remote_address(offset);
        self.memory.write(
            2048,
            &[&place.address.to_be_bytes()[..], &place.key.to_be_bytes(), &len.to_be_bytes()]
                .concat(),
        );
        self.post(Operation::Send, 2048, 16, Destination::Implied);
    }

    fn advertisement(&self) -> (RemoteAddress, u32) {
        assert_eq!(self.completion(CompletionKind::Receive).length, 16);
        let number = |offset, len| {
            self.bytes(INBOX + offset, len).iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
        };
        (RemoteAddress { address: number(0, 8), key: number(8, 4) as u32 }, number(12, 4) as u32)
    }

    fn await_disconnection(&mut self) {
        let deadline = self.context.after(TIMEOUT);
        while self.manager.wait(deadline).unwrap().expect("the connection ends").kind
            != EventKind::Disconnected
        {}
    }
}

fn ping_in_both_roles(peer: &mut LinuxPeer, linux: IpAddr, own: &str) {
    // rping's server reads the client's text, and writes it back to another buffer.
    let mut server = End::meet_at(
        peer,
        linux,
        Role::Server,
        PortSpace::Tcp,
        &format!("rping -c -a {own} -C 3 -v -V"),
    );
    for round in 0..3 {
        let (source, len) = server.advertisement();
        server.post(Operation::Read(source), 0, len, Destination::Implied);
        server.completion(CompletionKind::Read);
        assert!(server.bytes(0, 20).starts_with(format!("rdma-ping-{round}: ").as_bytes()));
        server.advertise(0, 0);
        server.post(Operation::Write(server.advertisement().0), 0, len, Destination::Implied);
        server.advertise(0, 0);
    }
    server.await_disconnection();
    assert_eq!(peer.succeed().matches("ping data: rdma-ping-").count(), 3);
    drop(server);

    let mut client =
        End::meet_at(peer, linux, Role::Client, PortSpace::Tcp, &format!("rping -s -a {linux} -v"));
    let text = b"greetings from a unikernel\0";
    client.memory.write(0, text);
    for offset in [0, 512] {
        client.advertise(offset, text.len() as u32);
        client.advertisement();
    }
    assert_eq!(client.bytes(512, text.len()), text);
    assert_eq!(client.manager.disconnect(client.id), Ok(true));
    client.await_disconnection();
    assert!(peer.succeed().contains("server ping data: greetings from a unikernel"));
}

#[test]
#[ignore = "slow: it boots Linux once more"]
fn stock_rping_and_udaddy_exchange_data_with_the_library() {
    let mut peer = LinuxPeer::boot(1500);
    peer.shell(&format!("ip address add {LINUXS_IPV6}/64 dev eth0"));
    ping_in_both_roles(&mut peer, Cidr::SERVER.address.into(), "192.0.2.2");
    ping_in_both_roles(&mut peer, LINUXS_IPV6.parse().unwrap(), OWN_IPV6);

    // udaddy's client sends its datagrams with its QP number, and gets as many back.
    for (role, on_linux) in
        [(Role::Server, "udaddy -s 192.0.2.2 -C 4 -S 100"), (Role::Client, "udaddy -C 4 -S 100")]
    {
        let end = End::meet(&mut peer, role, PortSpace::Udp, on_linux);
        let handle = end.pd.create_ah(&end.remote.path).unwrap();
        let send = |qp| {
            (0..4).for_each(|_| {
                end.post(
                    Operation::SendWithImmediate(end.qp.number()),
                    0,
                    100,
                    handle.destination(qp, UDP_QKEY),
                )
            })
        };
        let receive = || [0; 4].map(|_| end.completion(CompletionKind::Receive));
        if role == Role::Client {
            assert_eq!(end.remote.qkey, UDP_QKEY);
            send(end.remote.qp_number);
        }
        let received = receive();
        assert!(received.iter().all(
            |datagram| (datagram.length, datagram.immediate) == (140, Some(datagram.source_qp))
        ));
        if role == Role::Server {
            send(received[0].source_qp);
        }
        assert!(peer.succeed().contains("data transfers complete"));
    }
}
