//! The Linux guest. It boots slowly, so it stays up and takes one script after another over its
//! serial line. `linux/init` is the other end.

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hermit_perftest_bench::options::Options;
use hermit_perftest_launch::Settings;
use hermit_perftest_launch::qos::{Priorities, Trust};
use hermit_perftest_outputs::WrongUsage;

use super::{Guest, Node};
use crate::linux::{EMULATED, NATIVE_PATH, RUN_APP_PATH, Recipe, Tuning};
use crate::spec::{
    Accelerator, Card, Event, Program, Role, RunSpec, SCATTER_VARIABLE, Sink, Workload,
};
use crate::vm::Vm;

const LEAST_MEMORY_MIB: u64 = 192;
const USUAL_MEMORY_MIB: u64 = 512;
/// What Linux lends to a real ConnectX card's firmware, and takes for its queues.
const DRIVER_MIB: u64 = 512;
/// Where `init` looks for stock perftest's result file.
const RESULT_FILE: &str = "/tmp/result";

/// What a Linux guest boots.
#[derive(Clone, Copy)]
pub struct LinuxSoftware<'a> {
    /// The kernel and the distribution's programs.
    pub recipe: &'a Recipe,
    /// Our programs, or the user's.
    pub program: &'a [u8],
    /// The heap that the largest test needs on Hermit.
    pub heap_mib: u64,
}

impl LinuxSoftware<'_> {
    /// The bytes that QEMU loads: the kernel, its initramfs and the program.
    pub fn size(&self) -> usize {
        self.recipe.kernel.len() + self.recipe.initramfs.len() + self.program.len()
    }
}

impl Guest {
    fn driver_mib(&self) -> u64 {
        if self.functions.is_empty() { 0 } else { DRIVER_MIB }
    }

    fn linux_needs_mib(&self, heap_mib: u64) -> u64 {
        // Stock perftest always has two buffers for each QP, and rxe's queues are larger than ours.
        USUAL_MEMORY_MIB + 3 * heap_mib + self.driver_mib()
    }

    /// The variables with which `init` sets up the port. A value has commas where a command has spaces.
    fn port_variables(&self) -> String {
        let Settings { vlan, qos, scatter_to_cqe, .. } = &self.settings;
        // Linux trusts the DSCP as long as one has an entry. DSCP 0 has priority 0 anyway.
        let least = (qos.wanted_trust() == Some(Trust::Dscp)).then(|| "0:0".into());
        let switches = |pfc: Priorities| {
            let on = pfc.each().map(|it| format!(",{it}:on"));
            format!("all:off{}", on.collect::<String>())
        };
        let variables = [
            ("INTEL_DRIVER", self.machine.card.is_intel().then(|| self.machine.card.name().into())),
            ("VLAN", vlan.map(|id| id.to_string())),
            ("DSCP_PRIO", qos.dscp_priorities.map(|map| map.to_string()).or(least)),
            ("TRUST_PCP", (qos.wanted_trust() == Some(Trust::Pcp)).then(|| "1".into())),
            ("PFC", qos.pfc.map(switches)),
            (SCATTER_VARIABLE, (!scatter_to_cqe).then(|| "0".into())),
        ];
        let word = |(name, value): (&str, Option<String>)| Some(format!(" {name}={}", value?));
        variables.into_iter().filter_map(word).collect()
    }

    /// The MiB that Linux gets if its largest test takes `heap_mib` on Hermit.
    pub(crate) fn linux_memory_mib(&self, heap_mib: u64) -> Result<u64> {
        let least = LEAST_MEMORY_MIB + self.driver_mib() / 2;
        self.machine.memory_for("Linux", least, self.linux_needs_mib(heap_mib))
    }
}

/// Script lines that join the multicast group of `-g`. Soft-RoCE receives only from groups that the
/// IP stack has joined, and stock perftest joins none.
pub fn join_group(options: &Options) -> String {
    let Some(group) = options.named_group().map(|gid| gid.to_ip()) else { return String::new() };
    // busybox's `ip` cannot join. The route that comes with the address, for IPv6 a moment later,
    // would keep what is sent to the group off the link.
    format!(
        "if /usr/bin/ip address add {group} dev $LINK autojoin noprefixroute 2>/dev/null; then
            for _ in $(seq 50); do
                ! /usr/bin/ip route del table local local {group} 2>/dev/null || break
                sleep 0.02
            done
        fi\n"
    )
}

/// Has stock perftest write its result where `init` looks. The user's own flags for that must go,
/// since newer perftest refuses a flag that comes twice.
fn with_result_file(words: &[String]) -> Vec<String> {
    let mut kept =
        vec![words[0].clone(), "--out_json".into(), format!("--out_json_file={RESULT_FILE}")];
    let mut rest = words[1..].iter();
    while let Some(word) = rest.next() {
        match word.strip_prefix("--out_json") {
            Some(ending) if !ending.is_empty() && !ending.contains('=') => _ = rest.next(),
            Some(_) => {}
            None => kept.push(word.clone()),
        }
    }
    kept
}

fn stock_script(workload: &Workload) -> String {
    let words = match workload.json_file() {
        Some(_) => with_result_file(&workload.words),
        None => workload.words.clone(),
    };
    let join = workload.options().map(join_group).unwrap_or_default();
    format!("{join}exec {}", shell_words::join(words))
}

/// A running Linux guest.
pub struct LinuxNode {
    vm: Vm,
    /// What our drivers get in every run. Our programs on libibverbs get the launcher's part of it.
    settings: Settings,
    advice: String,
}

impl LinuxNode {
    /// Starts the boot, which ends with [`Event::Ready`].
    pub fn boot(mut guest: Guest, software: &LinuxSoftware<'_>, sink: Sink) -> Result<Self> {
        let &LinuxSoftware { recipe, program, heap_mib } = software;
        // Soft-RoCE needs a virtio card, also where its peer has the model.
        if !guest.uses_vfio && !recipe.is_connectx && guest.machine.card.model_variant().is_some() {
            guest.machine.card = Card::Soft;
        }
        guest.machine.has_iommu = guest.uses_vfio;
        guest.machine.has_housekeeping_cpu = recipe.tuning == Tuning::Isolated;
        let needed = guest.linux_needs_mib(heap_mib);
        let mut variables = guest.port_variables();
        if guest.functions.is_empty() && guest.machine.memory.is_some_and(|memory| memory < needed)
        {
            variables += &format!(" NEEDED_MIB={needed}");
        }
        if guest.uses_vfio {
            variables += " intel_iommu=on iommu=pt USES_VFIO=1";
        }
        if guest.machine.accelerator == Accelerator::Tcg {
            variables += &format!(" {EMULATED}");
        }
        let ip = guest.settings.ip_config(None).map_err(WrongUsage)?;
        let (mut launch, mut conditions) = guest.launch(guest.linux_memory_mib(heap_mib)?)?;
        conditions.extend(guest.pinning.conditions());
        recipe.load(&mut launch, program, &ip, guest.machine.ethernet_mtu, &variables)?;
        // perftest writes straight to the terminal, or it would hold its lines back.
        let vm = guest.boot(launch, Event::Output, sink)?;
        let lock_memory = recipe.tuning == Tuning::Isolated;
        let settings = Settings { conditions, records: true, lock_memory, ..guest.settings };
        Ok(Self { vm, settings, advice: recipe.advice.clone() })
    }

    /// Starts a shell script. With `watch_for_listening` it reports when it has a listening socket;
    /// that watching would disturb a client's measurement.
    pub fn start_script(&mut self, script: &str, watch_for_listening: bool) -> Result<()> {
        let order = if watch_for_listening { "serve" } else { "run" };
        self.vm.type_line(&format!("{order} {}", BASE64_STANDARD.encode(script)))
    }
}

impl Node for LinuxNode {
    fn start(&mut self, run @ RunSpec { system, role, workload }: &RunSpec) -> Result<()> {
        if system.uses_vfio() {
            let settings = shell_words::join(run.settings(&self.settings).to_words());
            // `init` has found the cards.
            return self
                .start_script(&format!("exec {NATIVE_PATH} $VFIO {settings} {workload}"), false);
        }
        let mut script = String::new();
        if workload.own_ipv6_address().is_some() {
            // The address's GID comes a moment later, and its event must not fall into a test.
            let address = role.ipv6_address();
            script += &format!("ip address add {address} dev $LINK 2>/dev/null && sleep 0.2\n");
        }
        let is_ours = system.program == Program::Ours && workload.app().is_none();
        script += &if is_ours {
            let settings = shell_words::join(self.settings.to_words_for_libibverbs());
            format!("exec {NATIVE_PATH} {settings} {workload}")
        } else if let Some(app) = workload.app() {
            let is_own = system.program != Program::Stock && !app.linux_program.is_empty();
            let program = shell_words::quote(if is_own { NATIVE_PATH } else { &app.name });
            let exports = app
                .variables
                .iter()
                .map(|variable| format!("export {}; ", shell_words::quote(variable)));
            let command = format!("{}exec {program} {workload}", exports.collect::<String>());
            let files = if app.has_output_folder { "keep" } else { "refuse" };
            format!("exec {RUN_APP_PATH} {files} {}", shell_words::quote(&command))
        } else {
            stock_script(workload)
        };
        // Our programs say by themselves when they listen.
        self.start_script(&script, *role == Role::Server && !is_ours)
    }

    fn stop(&mut self) -> Result<()> {
        self.vm.type_line("stop")
    }

    fn needs_to_boot(&self) -> bool {
        true
    }

    fn boot_advice(&self) -> &str {
        &self.advice
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stock_perftest_gets_each_json_flag_once() {
        for flags in ["--out_json", "--out_json_file a --out_json", "--out_json --out_json_f=a"] {
            assert_eq!(
                stock_script(&Workload::from_line(&format!("ib_read_bw {flags} -n 9"))),
                "exec ib_read_bw --out_json '--out_json_file=/tmp/result' -n 9"
            );
        }
    }
}
