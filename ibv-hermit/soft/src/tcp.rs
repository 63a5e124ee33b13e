//! The device's TCP connection.

use core::net::{Ipv4Addr, SocketAddrV4};
use core::time::Duration;

use ibv_hermit::ethernet::Nic;
use ibv_hermit::platform::{Clock, Cycles, Platform};
use ibv_hermit::tcp::{Tcp, TcpError};

use crate::{Host, SoftDevice};

/// Long enough for one retransmission of the last message.
const LINGER: Duration = Duration::from_millis(1500);

impl<N: Nic, P: Platform> Tcp for SoftDevice<N, P> {
    fn local_address(&self) -> Ipv4Addr {
        self.lock().stack.ip().address
    }

    fn listen(&self, port: u16) -> Result<(), TcpError> {
        self.lock().stack.listen(port)
    }

    fn connect(&self, server: SocketAddrV4) -> Result<(), TcpError> {
        self.lock().stack.connect(server)
    }

    fn peer(&self) -> Result<Option<Ipv4Addr>, TcpError> {
        self.lock().stack.peer()
    }

    fn send(&self, message: &[u8]) -> Result<bool, TcpError> {
        let mut port = self.lock();
        let queued = port.stack.send(message);
        port.progress(self.now());
        queued
    }

    fn receive(&self, out: &mut [u8]) -> Result<usize, TcpError> {
        self.lock().stack.receive(out)
    }

    fn pending(&self) -> Result<usize, TcpError> {
        self.lock().stack.pending()
    }

    fn wait(&self, deadline: Cycles) {
        self.pass_time(deadline, self.idle);
    }

    fn close(&self) {
        self.lock().stack.close();
        self.run_until(self.after(LINGER), self.idle, |port| {
            (!port.stack.is_closing()).then_some(())
        });
        self.drain();
    }
}
