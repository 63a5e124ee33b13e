//! Measures what `ib_send_lat` does: half of the round trip of a small send.
//!
//! Without an argument this is the server; with the server's address, the client.

use std::net::IpAddr;
use std::time::Instant;

use ibv_hermit_system::{Access, Buffer, CompletionKind, NEVER, Operation, SendRequest, cm, open};

const PORT: u16 = 7471;
const ROUNDS: usize = 20_000;
const RECEIVES: usize = 32;
/// So many sends share one completion, since each completion costs time.
const BATCH: usize = 32;
const LEN: u32 = 2;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pd = open(None)?.create_pd()?;
    let message = pd.register(Buffer::new(LEN as usize)?, Access::LOCAL_WRITE)?;
    let endpoint = cm::Endpoint::new(&pd)?;
    let server = std::env::args().nth(1).map(|text| text.parse::<IpAddr>()).transpose()?;
    let connection = match server {
        Some(server) => endpoint.connect((server, PORT))?,
        None => endpoint.listen(PORT)?.accept(NEVER)?,
    };
    let post_receive = || connection.post_receive(0, message.sge(0, LEN));
    (0..RECEIVES).try_for_each(|_| post_receive())?;
    // `Connection::wait` would let the CPU halt, and waking it takes longer than a message does.
    let await_message = || -> ibv_hermit_system::Result<()> {
        while connection.poll()?.is_none_or(|it| it.kind != CompletionKind::Receive) {}
        Ok(())
    };

    let mut times = Vec::with_capacity(ROUNDS);
    for round in 1..=ROUNDS {
        let start = Instant::now();
        if server.is_none() {
            await_message()?;
        }
        let send = SendRequest::new(0, Operation::Send, message.sge(0, LEN).into());
        connection.qp().post_send([send.signalled(round % BATCH == 0)])?;
        post_receive()?;
        if server.is_some() {
            await_message()?;
        }
        times.push(start.elapsed().as_secs_f64() * 1e6 / 2.0);
    }
    if server.is_none() {
        return Ok(connection.wait_for_disconnect(NEVER)?);
    }
    times.sort_by(f64::total_cmp);
    println!("median {:.2} us, p99 {:.2} us", times[ROUNDS / 2], times[ROUNDS * 99 / 100]);
    Ok(())
}
