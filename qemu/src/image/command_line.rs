//! The Hermit kernel's command line, which carries a program's settings.

use anyhow::Result;
use hermit_perftest_launch::Settings;
use hermit_perftest_outputs::WrongUsage;

use crate::host;
use crate::spec::{SCATTER_VARIABLE, Workload};

/// The part of the command line before the workload. The kernel splits the line as a shell does,
/// and gives the program all that follows `--`.
pub fn prefix(settings: &Settings, workload: &Workload) -> Result<String> {
    Ok(match workload.app() {
        Some(app) => {
            let name = format!("IBV_HERMIT_PROGRAM={}", app.name);
            let output = app.has_output_folder.then(|| "IBV_HERMIT_OUTPUT=1".into());
            // Of two values the kernel keeps the later, so the user's prevail.
            let own = [name].into_iter().chain(output).chain(app.variables.iter().cloned());
            let own = own.map(|variable| format!("env={}", quoted(&variable)));
            format!(
                "{} --",
                Vec::from_iter(app_variables(settings, workload)?.into_iter().chain(own)).join(" ")
            )
        }
        None => format!("-- {}", shell_words::join(settings.to_words())),
    })
}

/// A user's program owns its arguments, so `ibv-hermit-system` reads the settings from variables.
fn app_variables(settings: &Settings, workload: &Workload) -> Result<Vec<String>> {
    let ip = if settings.dhcp {
        "dhcp".into()
    } else {
        let ip = settings.ip_config(workload.server()).map_err(WrongUsage)?;
        format!("{}/{}", ip.address, ip.prefix_len)
    };
    let ip6 = settings.ipv6_config().map_err(WrongUsage)?.and(settings.ip6);
    let variables = [
        ("IP", Some(ip)),
        ("GATEWAY", settings.gateway.map(|gateway| gateway.to_string())),
        ("IP6", ip6.map(|ip| ip.to_string())),
        ("GATEWAY6", settings.gateway6.map(|gateway| gateway.to_string())),
        ("IDLE", Some(settings.idle.name().into())),
        ("TRACE_HCA", settings.trace_hca.then(|| "1".into())),
        ("ETH_MTU", settings.ethernet_mtu.map(|mtu| mtu.to_string())),
        ("VLAN", settings.vlan.map(|id| id.to_string())),
        ("TRUST", settings.qos.trust.map(|trust| trust.to_string())),
        ("PFC", settings.qos.pfc.map(|pfc| pfc.to_string())),
        ("DSCP_PRIO", settings.qos.dscp_priorities.map(|map| map.to_string())),
        ("NIC", settings.nic.map(|mac| mac.to_string())),
        ("IPOIB", settings.ipoib.then(|| "1".into())),
    ];
    let word =
        |(name, value): (_, Option<String>)| Some(format!("env=IBV_HERMIT_{name}={}", value?));
    let mut words: Vec<_> = variables.into_iter().filter_map(word).collect();
    words.extend((!settings.scatter_to_cqe).then(|| format!("env={SCATTER_VARIABLE}=0")));
    if settings.records {
        // Passes the host's TSC rate, which the guest shares. The kernel's own estimate, on which
        // `std::time` rests, can be far off on a busy host.
        words.extend(["-freq".into(), ((host::tsc_khz() + 500) / 1000).to_string()]);
    }
    Ok(words)
}

/// `NAME=VALUE` with its value quoted, if that needs it.
fn quoted(variable: &str) -> String {
    let (name, value) = variable.split_once('=').unwrap_or((variable, ""));
    format!("{name}={}", shell_words::quote(value))
}
