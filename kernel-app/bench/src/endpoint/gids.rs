//! Which of a port's GIDs is the source.

use alloc::format;
use alloc::string::String;

use ibv_hermit::{Context, Device, Gid, LinkLayer, PortAttributes};

use crate::failure::{Failure, Result};
use crate::options::Options;

fn table<D: Device>(context: &Context<D>, port: u8) -> impl Iterator<Item = (u8, Gid)> {
    let table_len = context.port(port).map_or(0, |port| port.gid_table_len);
    (0..table_len).filter_map(move |index| Some((index, context.gid(port, index).ok()??)))
}

/// The GID that `-x` names, or else the first IPv4 one, with its index; or why there is none.
pub fn choose_gid<D: Device>(
    context: &Context<D>,
    port: u8,
    index: Option<u8>,
) -> core::result::Result<(u8, Gid), String> {
    let best = table(context, port).min_by_key(|(_, gid)| gid.to_ipv4().is_none());
    let (best_index, best_gid) = best.ok_or("the port has no GID")?;
    let Some(index) = index else { return Ok((best_index, best_gid)) };
    table(context, port).find(|(found, _)| *found == index).ok_or_else(|| {
        format!(
            "there is no GID at -x {index}; leave it out, or use -x {best_index} for {best_gid}"
        )
    })
}

/// The GID that the flags ask for, with its index. InfiniBand needs none, which is all zeros.
pub fn source_gid<D: Device>(
    context: &Context<D>,
    number: u8,
    port: &PortAttributes,
    options: &Options,
) -> Result<(u8, Gid)> {
    let (index, gid) = match options.gid_index {
        None if port.link_layer == LinkLayer::InfiniBand => return Ok((0, Gid::default())),
        None if options.ipv6 && !options.program.is_raw() => {
            let candidates = table(context, number).filter(|(_, gid)| gid.to_ipv4().is_none());
            candidates.min_by_key(|(_, gid)| gid.is_link_local()).ok_or_else(|| {
                Failure::Usage(format!("{} has no IPv6 GID", context.attributes().name))
            })?
        }
        None => choose_gid(context, number, None).map_err(Failure::Plain)?,
        index => choose_gid(context, number, index).map_err(Failure::Usage)?,
    };
    let is_ipv6 = gid.to_ipv4().is_none();
    if options.cm_data && is_ipv6 {
        return Err(Failure::Usage(format!(
            "rdma_cm runs over IPv4 only, so -R cannot use the GID {gid}; use -z"
        )));
    }
    match options.group {
        Some(group) if group.to_ipv4().is_none() != is_ipv6 => Err(Failure::Usage(format!(
            "the GID {gid} and the group {group} are of different IP versions; change -x or -M"
        ))),
        _ => Ok((index, gid)),
    }
}
