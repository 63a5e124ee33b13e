//! When the port's link is up.

use super::lifecycle::Stage;
use crate::events::Event;
use crate::hca::Hca;
use crate::layout::segments::eqe;
use crate::{Config, Fault, NEVER, Nanoseconds};

/// Subtypes of a port's event.
const WENT_DOWN: u32 = 1;
pub const BECAME_ACTIVE: u32 = 4;

pub struct Link {
    /// PAOS.
    pub is_port_enabled: bool,
    /// The state of the uplink, the vport of the card's switch that leads to the port.
    pub is_uplink_enabled: bool,
    pub is_cut: bool,
    /// When both were last enabled.
    training_since: Option<Nanoseconds>,
    pub is_up: bool,
}

impl Link {
    /// Only the driver of a physical Ethernet function has to bring the port up. The uplink starts
    /// down too, as Linux leaves it.
    pub fn new(config: &Config) -> Self {
        let is_foreign = config.is_virtual() || config.has(&Fault::RefuseOptional);
        Self {
            is_port_enabled: is_foreign || config.is_infiniband(),
            is_uplink_enabled: is_foreign || !config.manages_switch(),
            is_cut: false,
            training_since: None,
            is_up: false,
        }
    }
}

/// The times after which a link that trains changes its state. The first and the last bring it up.
fn changes(config: &Config) -> Vec<Nanoseconds> {
    let of_fault = |fault: &Fault| match *fault {
        Fault::SlowLink(time) => Some(vec![time]),
        Fault::Flap(time) => Some(vec![time, 2 * time, 3 * time]),
        _ => None,
    };
    config.faults.iter().find_map(of_fault).unwrap_or(vec![0])
}

impl Hca {
    pub fn raise_for_port(&mut self, sub_type: u32) {
        self.raise(Event::PortChange, &[(eqe::sub_type, sub_type), (eqe::port, 1)]);
    }

    /// Call it after any change to the link's settings, and when the deadline has come.
    pub fn update_link(&mut self) {
        let link = &mut self.port.link;
        let trains = link.is_port_enabled && link.is_uplink_enabled && !link.is_cut;
        link.training_since = link.training_since.or(Some(self.now));
        link.training_since.take_if(|_| !trains || self.stage != Stage::Running);
        let times = link.training_since.map_or(Vec::new(), |since| {
            changes(&self.config).into_iter().map(|time| since + time).collect()
        });
        let past = times.partition_point(|&time| time <= self.now);
        self.deadline = self.deadline.min(times.get(past).copied().unwrap_or(NEVER));
        let is_up = past % 2 == 1;
        if std::mem::replace(&mut link.is_up, is_up) != is_up && self.port.has_lid {
            self.raise_for_port(if is_up { BECAME_ACTIVE } else { WENT_DOWN });
        }
    }
}
