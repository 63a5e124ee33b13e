//! Uses `std::net` and threads as programs do, and panics on any surprise. Each end can be Linux,
//! so what is expected here is what Linux does.

mod datagrams;
mod delivery;
#[cfg(target_os = "hermit")]
mod pinning;

use std::io::{ErrorKind, IoSlice, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use ibv_hermit::*;

const PORT: u16 = 7000;
const CLOSED_PORT: u16 = 7001;
const COPIES: u32 = 20_000;
const ECHO_CLIENTS: u8 = 3;
const ECHO_LEN: usize = 200_000;
const ENETUNREACH: i32 = 101;
const WRITES: u8 = 50;

fn main() {
    match &std::env::args().collect::<Vec<_>>()[1..] {
        [] => serve(),
        [word] if word == "alone" => alone(),
        [word] if word == "descriptors" => contend_for_descriptors(),
        #[cfg(target_os = "hermit")]
        [word] if word == "pinned" => pinning::check(),
        [word] if word == "bulk" => delivery::read_late(),
        [word, server] if word == "bulk" => delivery::write_and_leave(server),
        [word] if word == "vanish" => delivery::vanish(),
        [word, server] if word == "vanish" => delivery::write_to_nobody(server),
        [word] if word == "udp" => datagrams::serve(),
        [word, server] if word == "udp" => datagrams::ask(server),
        [server] => visit(server),
        _ => panic!("too many arguments"),
    }
}

fn alone() {
    let error =
        |address| TcpStream::connect_timeout(&address, Duration::from_millis(100)).unwrap_err();
    assert_eq!(error(([192, 0, 2, 77], 1).into()).kind(), ErrorKind::TimedOut);
    // Hermit's `std` has no kind for it.
    assert_eq!(error(([198, 51, 100, 1], 1).into()).raw_os_error(), Some(ENETUNREACH));
    assert_eq!(TcpListener::bind("192.0.2.9:1").unwrap_err().kind(), ErrorKind::AddrNotAvailable);
    assert!(TcpStream::connect("server.example:1").is_err());

    println!("to standard output");
    eprintln!("to standard error");
    std::process::exit(7);
}

/// Threads on different CPUs meet at the lock of the kernel's table of descriptors.
fn contend_for_descriptors() {
    let listener = TcpListener::bind(("0.0.0.0", PORT)).unwrap();
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| (0..COPIES).for_each(|_| drop(listener.try_clone().unwrap())));
        }
    });
    println!("all is well");
}

fn serve() {
    let listener = TcpListener::bind(("0.0.0.0", PORT)).unwrap();
    assert_eq!(TcpListener::bind(("0.0.0.0", PORT)).unwrap_err().kind(), ErrorKind::AddrInUse);
    let echo = |_| {
        let (mut stream, client) = listener.accept().unwrap();
        assert_eq!(stream.peer_addr().unwrap(), client);
        assert_eq!(stream.local_addr().unwrap().port(), PORT);
        thread::spawn(move || std::io::copy(&mut stream.try_clone().unwrap(), &mut stream).unwrap())
    };
    for thread in (0..ECHO_CLIENTS).map(echo).collect::<Vec<_>>() {
        assert_eq!(thread.join().unwrap(), ECHO_LEN as u64);
    }
    let mut stream = listener.accept().unwrap().0;
    ping_pong(&mut stream, false);
    // The end of the program must not lose this.
    stream.write_all(&[9; 20_000]).unwrap();
}

fn visit(server: &str) {
    assert_eq!(
        TcpStream::connect((server, CLOSED_PORT)).unwrap_err().kind(),
        ErrorKind::ConnectionRefused
    );
    thread::scope(|scope| {
        for seed in 0..ECHO_CLIENTS {
            scope.spawn(move || echo(TcpStream::connect((server, PORT)).unwrap(), seed));
        }
    });
    let address = (server.parse::<std::net::IpAddr>().unwrap(), PORT).into();
    let mut stream = TcpStream::connect_timeout(&address, Duration::from_secs(20)).unwrap();
    ping_pong(&mut stream, true);
    let mut last_words = Vec::new();
    stream.read_to_end(&mut last_words).unwrap();
    assert!(last_words == [9; 20_000]);
    println!("all is well");
}

fn echo(mut stream: TcpStream, seed: u8) {
    stream.set_nonblocking(true).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    stream.set_nonblocking(false).unwrap();
    stream.set_read_timeout(Some(Duration::from_millis(20))).unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    stream.set_read_timeout(None).unwrap();

    let sent: Vec<u8> = (0..ECHO_LEN).map(|index| (index % 251) as u8 ^ seed).collect();
    assert_eq!(stream.write_vectored(&[IoSlice::new(&[]), IoSlice::new(&sent[..1])]).unwrap(), 1);
    let mut first = [0xff];
    let mut back = Vec::new();
    assert_eq!((stream.peek(&mut first).unwrap(), first), (1, [seed]));
    thread::scope(|scope| {
        scope.spawn(|| {
            (&stream).write_all(&sent[1..]).unwrap();
            stream.shutdown(Shutdown::Write).unwrap();
            assert_eq!((&stream).write(&[0]).unwrap_err().kind(), ErrorKind::BrokenPipe);
        });
        (&stream).read_to_end(&mut back).unwrap();
    });
    assert!(back == sent);
}

/// Each side spins on its memory, and calls nothing, until the other's write has landed.
fn ping_pong(stream: &mut TcpStream, starts: bool) {
    let context = ibv_hermit_system::open(None).unwrap();
    let pd = context.create_pd().unwrap();
    let cq = context.create_cq(WRITES.into()).unwrap();
    let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
    let region = pd.register_at(Buffer::new(1).unwrap(), 0x1000, access).unwrap();
    let mut config = QpConfig::new(Transport::Rc, &cq, WRITES.into());
    config.max_inline = 1;
    let qp = pd.create_qp(&config).unwrap();
    qp.modify(Transition::Init { port: 1, access, qkey: 0 }).unwrap();

    let mut swap = |own: u32| {
        let mut other = [0; 4];
        stream.write_all(&own.to_be_bytes()).and_then(|()| stream.read_exact(&mut other)).unwrap();
        u32::from_be_bytes(other)
    };
    let own_ip = context.gid(1, 1).unwrap().unwrap().to_ipv4().unwrap();
    let path = Path::new(std::net::Ipv4Addr::from(swap(own_ip.into())).into(), 1);
    let qp_number = swap(qp.number());
    let target = RemoteAddress { address: 0x1000, key: swap(region.keys().remote) };
    let peer = Peer {
        path,
        mtu: Mtu::ALL[0],
        qp_number,
        psn: 0,
        max_incoming_reads: 1,
        min_rnr_timer: 12,
    };
    qp.modify(Transition::ReadyToReceive(Some(peer))).unwrap();
    qp.modify(Transition::ReadyToSend {
        psn: 0,
        retries: Retries::default(),
        max_outstanding_reads: 1,
    })
    .unwrap();
    swap(0);

    for count in 1..=WRITES {
        let wait = || while region.byte(0) != count {};
        if !starts {
            wait();
        }
        qp.post_send([SendRequest::new(0, Operation::Write(target), Payload::Inline(&[count]))])
            .unwrap();
        if starts {
            wait();
        }
    }
    swap(0);
}
