//! The Ethernet queues, and the tables that steer frames to them.

pub mod frame;
mod queues;
mod receive;
mod spreading;
mod steering;
mod transmit;

use std::collections::BTreeMap;

use self::queues::{Rq, Sq};
use self::steering::Table;

#[derive(Default)]
pub struct Ethernet {
    pub sqs: BTreeMap<u32, Sq>,
    rqs: BTreeMap<u32, Rq>,
    /// Each RQ table's largest size, and its RQs.
    rq_tables: BTreeMap<u32, (u32, Vec<u32>)>,
    /// Each TIR's context.
    tirs: BTreeMap<u32, Vec<u8>>,
    tables: BTreeMap<u32, Table>,
    root: Option<u32>,
    /// The packet pacing rates in kbit/s, by their index.
    rates: BTreeMap<u32, u32>,
}
