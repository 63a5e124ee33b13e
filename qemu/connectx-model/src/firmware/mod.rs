//! The command interface, and the commands that concern the card as a whole.

pub mod capabilities;
pub mod commands;
pub mod counters;
pub mod infiniband;
pub mod lifecycle;
pub mod link;
pub mod objects;
pub mod pages;
pub mod port;
pub mod qos;
pub mod queue;
pub mod switch;

use crate::layout::segments::command_header;

pub fn op_mod(input: &[u8]) -> u32 {
    command_header::op_mod.get(input)
}
