//! UDP, and the lookup of a name. The server plays the client's name server.

use std::io::ErrorKind;
use std::net::{IpAddr, TcpListener, ToSocketAddrs, UdpSocket};
use std::time::Duration;

const PORT: u16 = 53;
const KNOWN_NAME: &[u8] = b"\x04peer\x07example\0";
const HEADER_LEN: usize = 12;

/// The answer to a question for an IPv4 address, after RFC 1035.
fn answer(question: &[u8]) -> Vec<u8> {
    let mut reply = question.to_vec();
    let is_known = question[HEADER_LEN..].starts_with(KNOWN_NAME);
    reply[2..4].copy_from_slice(if is_known { &[0x81, 0x80] } else { &[0x81, 0x83] });
    if is_known {
        reply[7] = 1;
        reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 192, 0, 2, 1]);
    }
    reply
}

pub fn serve() {
    let socket = UdpSocket::bind(("0.0.0.0", PORT)).unwrap();
    // The client starts when something listens.
    let _listener = TcpListener::bind(("0.0.0.0", PORT)).unwrap();
    let mut buffer = [0; 1500];
    loop {
        let (len, client) = socket.recv_from(&mut buffer).unwrap();
        match &buffer[..len] {
            b"end" => return,
            [b'e', b'c', b'h', b'o', ..] => socket.send_to(&buffer[..len], client),
            question => socket.send_to(&answer(question), client),
        }
        .unwrap();
    }
}

pub fn ask(server: &str) {
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    socket.connect((server, PORT)).unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(20))).unwrap();
    let mut buffer = [0; 1500];
    assert_eq!(socket.recv(&mut buffer).unwrap_err().kind(), ErrorKind::WouldBlock);
    socket.set_read_timeout(None).unwrap();
    let sent = b"echo".repeat(350);
    socket.send(&sent).unwrap();
    assert_eq!(socket.peek(&mut buffer[..4]).unwrap(), 4);
    assert_eq!(socket.recv_from(&mut buffer).unwrap(), (sent.len(), socket.peer_addr().unwrap()));
    assert_eq!(buffer[..sent.len()], sent);

    let found = ("peer.example", 7).to_socket_addrs().unwrap();
    assert_eq!(Vec::from_iter(found), [(server.parse::<IpAddr>().unwrap(), 7).into()]);
    assert!(("nobody.example", 7).to_socket_addrs().is_err());
    socket.send(b"end").unwrap();
    println!("all is well");
}
