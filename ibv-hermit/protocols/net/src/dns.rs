//! The two messages of a lookup of a name's addresses (RFC 1035).

use alloc::vec;
use alloc::vec::Vec;
use core::net::IpAddr;

use smoltcp::wire::{
    DnsFlags, DnsOpcode, DnsPacket, DnsQueryType, DnsQuestion, DnsRcode, DnsRecord, DnsRecordData,
    DnsRepr,
};

/// The UDP port of a name server.
pub const PORT: u16 = 53;
const LONGEST_LABEL: usize = 63;
const LONGEST_NAME: usize = 255;

/// A question for the IPv4 or the IPv6 addresses of a name.
pub struct Query(Vec<u8>);

impl Query {
    /// Returns `None` if `name` is none that a host can have.
    pub fn new(id: u16, name: &str, is_ipv6: bool) -> Option<Self> {
        let mut labels = Vec::new();
        for label in name.strip_suffix('.').unwrap_or(name).split('.') {
            labels.push((1..=LONGEST_LABEL).contains(&label.len()).then_some(label.len() as u8)?);
            labels.extend(label.bytes());
        }
        labels.push(0);
        let type_ = if is_ipv6 { DnsQueryType::Aaaa } else { DnsQueryType::A };
        let message = DnsRepr {
            transaction_id: id,
            opcode: DnsOpcode::Query,
            flags: DnsFlags::RECURSION_DESIRED,
            question: DnsQuestion { name: &labels, type_ },
        };
        let mut bytes = vec![0; message.buffer_len()];
        message.emit(&mut DnsPacket::new_unchecked(&mut bytes[..]));
        (labels.len() <= LONGEST_NAME).then_some(Self(bytes))
    }

    /// The datagram to send.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The addresses in a datagram that answers this query, which are none for an unknown name.
    /// Returns `None` for any other datagram, and if the server has failed.
    pub fn addresses_in(&self, datagram: &[u8]) -> Option<Vec<IpAddr>> {
        let [query, reply] = [&self.0[..], datagram].map(DnsPacket::new_checked);
        let (query, reply) = (query.ok()?, reply.ok()?);
        let mut rest = reply.payload().strip_prefix(query.payload())?;
        let is_answer = reply.transaction_id() == query.transaction_id()
            && reply.flags().contains(DnsFlags::RESPONSE)
            && matches!(reply.rcode(), DnsRcode::NoError | DnsRcode::NXDomain);
        let mut addresses = Vec::new();
        for _ in 0..is_answer.then(|| reply.answer_record_count())? {
            let record;
            (rest, record) = DnsRecord::parse(rest).ok()?;
            match record.data {
                DnsRecordData::A(address) => addresses.push(address.into()),
                DnsRecordData::Aaaa(address) => addresses.push(address.into()),
                _ => {}
            }
        }
        Some(addresses)
    }
}
