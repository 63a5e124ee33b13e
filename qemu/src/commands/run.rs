//! `run`: one Hermit guest.

use std::time::Duration;

use anyhow::{Result, bail};

use hermit_perftest_launch::Settings;

use super::{check_writable, relay};
use crate::app::App;
use crate::cli::Run;
use crate::link::{Link, Net};
use crate::machine::{Plug, mac_for};
use crate::pair::Os;
use crate::vm::{self, Event};
use crate::workload::Workload;
use crate::{WrongUsage, hermit};

pub fn run(arguments: Run) -> Result<u8> {
    let mut workload = match &arguments.app {
        Some(folder) => Workload::of_app(App::build(folder, &[Os::Hermit])?, arguments.command),
        None => Workload::new(arguments.command),
    };
    workload.shared_file = arguments.shared_file;
    workload.review_config()?;
    workload.json_file().map(|path| check_writable(path.as_ref())).transpose()?;
    let machine = arguments.guests.machine(&[Os::Hermit])?;

    // The other end of a socket is on this host too.
    let guests =
        if matches!(arguments.net, Some(Net::Connect(_) | Net::Listen(_))) { 2 } else { 1 };
    let ip = arguments.ip.or(workload.own_address());
    let settings = Settings { ip, ..arguments.guests.settings(guests) };
    let address = settings.ip_config(workload.server()).map_err(WrongUsage)?.address;

    let [dead_end, _other_end] = Link::cable()?;
    let link = match &arguments.net {
        // A wrong command line is the guest's to report, whatever the state of the link.
        Some(net) if workload.is_runnable() => Some(Link::open(net)?),
        _ => workload.works_alone().then_some(dead_end),
    };
    let plug = link.map(|link| Plug { link, mac: mac_for(address), capture: None });
    let (sink, events) = vm::channel();
    let _guest = hermit::boot(&machine, plug, &settings, &workload, sink)?;

    let mut patience = hermit::BOOT_PATIENCE;
    loop {
        match events.recv_timeout(patience) {
            Ok(Event::Ready(_)) => patience = Duration::MAX,
            Ok(Event::Finished(status)) => return Ok(status),
            Ok(Event::Died(reason)) => bail!(reason),
            Ok(event) => relay(&event, &workload)?,
            Err(_) => bail!("the guest did not boot in {} s; try --accel tcg", patience.as_secs()),
        }
    }
}
