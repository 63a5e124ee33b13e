//! Encodes a path in the card's two formats: in a QP context, and as the address vector of a UD or
//! DC WQE.

use ibv_hermit::{Error, Gid, Mac, Path, Result};

use crate::Bus;
use crate::hca::{Hca, Link, check_port};
use crate::layout::Bits;
use crate::layout::contexts::{ads, dctc, roce_cap};

const EPHEMERAL_PORTS: u16 = 0xc000;
const HAS_GRH: u32 = 1 << 30;

/// A WQE's datagram segment, with the key, the QP number and the static rate not yet filled in.
#[derive(Clone, Copy)]
pub struct AddressVector(pub [u8; 48]);

impl AddressVector {
    /// The address vector for a port in the same InfiniBand subnet.
    pub fn to_lid(lid: u16, service_level: u8) -> Self {
        let mut vector = [0; 48];
        vector[12] = service_level;
        vector[14..16].copy_from_slice(&lid.to_be_bytes());
        Self(vector)
    }

    /// Fills in the remaining fields. `key` is a DC target's access key, or for UD starts with the
    /// Q_Key.
    #[inline]
    pub fn complete(self, qp_number: u32, key: [u8; 8], static_rate: u8) -> [u8; 48] {
        let mut vector = self.0;
        let whole_vector = 1 << 31;
        vector[..8].copy_from_slice(&key);
        vector[12] |= static_rate << 4;
        vector[8..12].copy_from_slice(&(whole_vector | qp_number & 0xff_ffff).to_be_bytes());
        vector
    }
}

/// A path that has been checked against the port.
pub struct Route {
    path: Path,
    /// The source GID's index in the card's table; `None` for a path without a GRH.
    source_index: Option<u8>,
    /// Ethernet only.
    next_hop: Option<Mac>,
}

/// Derives the UDP source port from the flow label, so that flows can take different routes.
fn udp_port(flow_label: u32) -> u16 {
    (flow_label ^ flow_label >> 14) as u16 | EPHEMERAL_PORTS
}

impl Route {
    /// The address path for the QP context of a connection between the two QPs.
    pub fn context(&self, qp_numbers: [u32; 2]) -> Bits {
        let path = &self.path;
        let mut context = Bits::new(ads::BITS).set(ads::vhca_port_num, path.port);
        if let Some(index) = self.source_index {
            context = context
                .set(ads::src_addr_index, index)
                .set(ads::hop_limit, path.hop_limit)
                .set(ads::tclass, path.traffic_class)
                .set(ads::flow_label, path.flow_label)
                .put(ads::rgid_rip, path.gid.0);
        }
        let Some(next_hop) = self.next_hop else {
            return context
                .set(ads::rlid, path.lid)
                .set(ads::grh, self.source_index.is_some())
                .set(ads::sl, path.service_level);
        };
        let label = match path.flow_label {
            0 => qp_numbers[0].wrapping_mul(qp_numbers[1]),
            label => label,
        };
        context
            .put(ads::rmac_47_32, next_hop.0)
            .set(ads::udp_sport, udp_port(label))
            .set(ads::eth_prio, path.service_level & 7)
            .set(ads::dscp, path.traffic_class >> 2)
    }

    /// The local half of [`context`](Self::context), for a DC initiator. Each WQE carries the rest.
    pub fn initiator_context(&self) -> Bits {
        let path = &self.path;
        let context = Bits::new(ads::BITS);
        let context = context.set(ads::vhca_port_num, path.port);
        if self.next_hop.is_none() {
            return context.set(ads::sl, path.service_level);
        }
        context
            .set(ads::src_addr_index, self.source_index.unwrap_or(0))
            .set(ads::hop_limit, path.hop_limit)
            .set(ads::tclass, path.traffic_class)
            .set(ads::udp_sport, udp_port(path.flow_label))
            .set(ads::eth_prio, path.service_level & 7)
            .set(ads::dscp, path.traffic_class >> 2)
    }

    /// The path fields of a DC target's context, which the target uses for its responses.
    pub fn target_context(&self) -> Bits {
        let path = &self.path;
        Bits::new(dctc::BITS)
            .set(dctc::port, path.port)
            .set(dctc::my_addr_index, self.source_index.unwrap_or(0))
            .set(dctc::hop_limit, path.hop_limit)
            .set(dctc::tclass, path.traffic_class)
            .set(dctc::flow_label, path.flow_label)
            .set(dctc::eth_prio, self.next_hop.map_or(0, |_| path.service_level & 7))
    }
}

fn check_fields(path: &Path) -> Result<()> {
    check_port(path.port)?;
    Error::check_limit("flow label", path.flow_label.into(), 0xf_ffff)?;
    Error::check_limit("service level", path.service_level.into(), 15)
}

impl<B: Bus> Hca<B> {
    /// Checks the local half of a path, which is all that DC knows beforehand.
    pub fn local_route(&self, path: &Path) -> Result<Route> {
        check_fields(path)?;
        let index = path.source_gid_index;
        let (index, next_hop) = match &self.link {
            Link::Ethernet(_) => (self.source_gid(index)?.1, Some(Mac::default())),
            Link::InfiniBand(_) => (self.infiniband_gid(index).map(|_| index)?, None),
        };
        Ok(Route { path: *path, source_index: Some(index), next_hop })
    }

    /// Checks a path. On Ethernet, `resolve` is then called for the MAC address of the first hop.
    pub fn route(&self, path: &Path, resolve: impl FnOnce(Gid) -> Result<Mac>) -> Result<Route> {
        check_fields(path)?;
        let (source_index, next_hop) = match &self.link {
            Link::Ethernet(_) => {
                if path.gid.to_ipv4().is_none() {
                    self.require_roce_over_ipv6()?;
                }
                let (source, index) = self.source_gid(path.source_gid_index)?;
                if source.to_ip().is_ipv4() != path.gid.to_ip().is_ipv4() {
                    return Err(Error::Invalid(
                        "a path's two GIDs must be of one IP version; choose alike at both ends",
                    ));
                }
                (Some(index), Some(resolve(path.gid)?))
            }
            Link::InfiniBand(_) if path.lid == 0 => {
                return Err(Error::Invalid("a path on InfiniBand needs the peer's LID"));
            }
            Link::InfiniBand(port) if path.gid == Gid::default() => match port.needs_grh {
                true => return Err(self.base.lacks("paths without a GID; give both ends -x 0")),
                false => (None, None),
            },
            Link::InfiniBand(_) => {
                self.infiniband_gid(path.source_gid_index)?;
                (Some(path.source_gid_index), None)
            }
        };
        Ok(Route { path: *path, source_index, next_hop })
    }

    pub fn create_ah(&self, pd: u32, route: &Route) -> Result<u32> {
        self.lock(&self.addresses).insert((pd, self.address_vector(route)))
    }

    pub fn address_vector(&self, route: &Route) -> AddressVector {
        let path = &route.path;
        let AddressVector(mut vector) = match route.next_hop {
            None => AddressVector::to_lid(path.lid, path.service_level),
            // The UDP source port takes the LID's place.
            Some(_) => {
                let lowest = self.capabilities.roce.get(roce_cap::r_roce_min_src_udp_port) as u16;
                let port = if path.flow_label == 0 { lowest } else { udp_port(path.flow_label) };
                AddressVector::to_lid(port, (path.service_level & 7) << 1)
            }
        };
        if let Some(index) = route.source_index {
            vector[20..26].copy_from_slice(&route.next_hop.unwrap_or_default().0);
            vector[26] = path.traffic_class;
            vector[27] = path.hop_limit;
            // RoCE always has a GRH, so the bit that announces one is reserved there.
            let word =
                route.next_hop.map_or(HAS_GRH, |_| 0) | u32::from(index) << 20 | path.flow_label;
            vector[28..32].copy_from_slice(&word.to_be_bytes());
            vector[32..].copy_from_slice(&path.gid.0);
        }
        AddressVector(vector)
    }
}
