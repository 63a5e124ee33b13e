//! The options that stand before PROGRAM on the image's command line.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hermit_perftest_common::Setting;
use ibv_hermit::Mac;
use ibv_hermit::platform::IdlePolicy;
use ibv_hermit_hal::qos::Qos;
use ibv_hermit_net::{IpConfig, Ipv6Config};

use crate::Job;
use crate::addresses::{Address, Cidr, Cidr6};

/// Reads `spin` or `halt`.
pub fn parse_idle(text: &str) -> Result<IdlePolicy, String> {
    let mut policies = [IdlePolicy::Spin, IdlePolicy::Halt].into_iter();
    policies.find(|policy| policy.name() == text).ok_or_else(|| "expected spin or halt".to_string())
}

/// The most seconds of `--wait`: a day.
pub const MAX_WAIT: u32 = 86_400;

/// Reads the ID of a VLAN.
pub fn parse_vlan(text: &str) -> Result<u16, String> {
    let id = text.parse().ok().filter(|id| (1..4095).contains(id));
    id.ok_or_else(|| "expected an ID from 1 to 4094".to_string())
}

/// How the image sets up its machine.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// `--ip`: the guest's address, if not the default.
    pub ip: Option<Cidr>,
    /// `--ip dhcp`: take the address from a DHCP server, and the gateway too unless one is given.
    pub dhcp: bool,
    /// `--gateway`.
    pub gateway: Option<Ipv4Addr>,
    /// `--ip6`: an IPv6 address besides the link-local one.
    pub ip6: Option<Cidr6>,
    /// `--gateway6`.
    pub gateway6: Option<Ipv6Addr>,
    /// `--ip2`: the address of the second port under `-O`, if not the default.
    pub ip2: Option<Address>,
    /// `--idle`.
    pub idle: IdlePolicy,
    /// `--trace-hca`: print every command to the card's firmware, and its answer.
    pub trace_hca: bool,
    /// `--eth-mtu`: the MTU of a ConnectX's Ethernet port or of an Intel card, if not the one that it has.
    pub ethernet_mtu: Option<u16>,
    /// `--vlan`.
    pub vlan: Option<u16>,
    /// `--trust`, `--pfc` and `--dscp-prio`, for a ConnectX.
    pub qos: Qos,
    /// `--no-scatter-to-cqe` turns it off.
    pub scatter_to_cqe: bool,
    /// `--ipoib`: an InfiniBand port carries the handshake even if there is an Ethernet card.
    pub ipoib: bool,
    /// `--nic`: the port under the software device.
    pub nic: Option<Mac>,
    /// `--wait`: for how many seconds a client tries to reach its server.
    pub wait: Option<u32>,
    /// `--vfio`: on Linux, the PCI functions on which our own drivers take the place of libibverbs.
    pub vfio: Vec<String>,
    /// `--lock-memory`: on Linux, fault in and lock all of the process's memory.
    pub lock_memory: bool,
    /// `--stay-up`: on Hermit, take the launcher's next command from the serial port after a success.
    pub stay_up: bool,
    /// `--records`: mark each line of output for the launcher.
    pub records: bool,
    /// `--condition NAME=VALUE`: what only the launcher knows about the measurement. `--name` gives that
    /// of the machine.
    pub conditions: Vec<(String, String)>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            ip: None,
            dhcp: false,
            gateway: None,
            ip6: None,
            gateway6: None,
            ip2: None,
            idle: IdlePolicy::Spin,
            trace_hca: false,
            ethernet_mtu: None,
            vlan: None,
            qos: Qos::default(),
            scatter_to_cqe: true,
            ipoib: false,
            nic: None,
            wait: None,
            vfio: Vec::new(),
            lock_memory: false,
            stay_up: false,
            records: false,
            conditions: Vec::new(),
        }
    }
}

impl Settings {
    /// Takes the settings from the start of a command line, and returns the rest.
    pub fn parse(mut words: &[String]) -> Result<(Self, &[String]), String> {
        let mut settings = Self::default();
        while let [name, rest @ ..] = words
            && name.starts_with('-')
            && !["-h", "--help", "-V", "--version"].contains(&name.as_str())
        {
            words = rest;
            match name.as_str() {
                "--records" => settings.records = true,
                "--lock-memory" => settings.lock_memory = true,
                "--stay-up" => settings.stay_up = true,
                "--trace-hca" => settings.trace_hca = true,
                "--no-scatter-to-cqe" => settings.scatter_to_cqe = false,
                "--ipoib" => settings.ipoib = true,
                _ => {
                    let value = words.split_off_first().map_or("", String::as_str);
                    let explain = |problem| format!("{name} {value:?}: {problem}");
                    settings.set(name, value).map_err(explain)?;
                }
            }
        }
        Ok((settings, words))
    }

    /// The first setting in `words` that only our own drivers act on.
    pub fn first_for_a_machine(words: &[String]) -> Option<&str> {
        match words {
            [] => None,
            [name, rest @ ..] if name == "--records" || name == "--lock-memory" => {
                Self::first_for_a_machine(rest)
            }
            [name, _, rest @ ..]
                if ["--condition", "--name", "--wait"].contains(&name.as_str()) =>
            {
                Self::first_for_a_machine(rest)
            }
            [name, ..] => Some(name),
        }
    }

    /// Replaces any earlier choice of address.
    pub fn set_address(&mut self, address: Address) {
        (self.ip, self.dhcp) = match address {
            Address::Static(cidr) => (Some(cidr), false),
            Address::Dhcp => (None, true),
        };
    }

    /// Replaces any earlier name of the machine.
    pub fn set_name(&mut self, machine: &str) {
        self.conditions.retain(|(name, _)| name != Setting::Machine.name());
        self.conditions.push((Setting::Machine.name().into(), machine.into()));
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "--ip" => self.set_address(value.parse()?),
            "--gateway" => {
                self.gateway = Some(value.parse().map_err(|_| "expected an IPv4 address")?)
            }
            "--ip6" => self.ip6 = Some(value.parse()?),
            "--gateway6" => {
                self.gateway6 = Some(value.parse().map_err(|_| "expected an IPv6 address")?)
            }
            "--ip2" => self.ip2 = Some(value.parse()?),
            "--eth-mtu" => {
                let mtu = value.parse().ok().filter(|mtu| (576..=9600).contains(mtu));
                self.ethernet_mtu = Some(mtu.ok_or("expected a number from 576 to 9600")?);
            }
            "--vfio" if value.is_empty() => return Err("expected a PCI address".into()),
            "--vfio" => self.vfio.extend(value.split(',').map(String::from)),
            "--vlan" => self.vlan = Some(parse_vlan(value)?),
            "--trust" => self.qos.trust = Some(value.parse()?),
            "--pfc" => self.qos.pfc = Some(value.parse()?),
            "--dscp-prio" => self.qos.dscp_priorities = Some(value.parse()?),
            "--nic" => self.nic = Some(value.parse().map_err(|_| "expected a MAC address")?),
            "--wait" => {
                let seconds = value.parse().ok().filter(|&seconds| seconds <= MAX_WAIT);
                self.wait = Some(seconds.ok_or("expected seconds, up to 86400")?);
            }
            "--name" if value.is_empty() => return Err("expected the machine's name".into()),
            "--name" => self.set_name(value),
            "--idle" => self.idle = parse_idle(value)?,
            "--condition" => {
                let (name, value) = value.split_once('=').ok_or("expected NAME=VALUE")?;
                self.conditions.push((name.into(), value.into()));
            }
            _ => {
                return Err(
                    "only --ip, --ip2, --ip6, --gateway, --gateway6, --eth-mtu, --vlan, --trust, --pfc, --dscp-prio, --no-scatter-to-cqe, --ipoib, --nic, --wait, --name, --idle and --trace-hca may stand before the program, and on Linux --vfio and --lock-memory"
                        .into(),
                );
            }
        }
        Ok(())
    }

    /// Those of [`to_words`](Self::to_words) that hold for any RDMA stack.
    pub fn to_words_for_libibverbs(&self) -> Vec<String> {
        let switches = [("--records", self.records), ("--lock-memory", self.lock_memory)];
        let switches = switches.into_iter().filter(|(_, on)| *on).map(|(name, _)| name.into());
        let flag =
            |(name, value): &(String, String)| ["--condition".into(), format!("{name}={value}")];
        let wait = self.wait.into_iter().flat_map(|seconds| ["--wait".into(), seconds.to_string()]);
        switches.chain(wait).chain(self.conditions.iter().flat_map(flag)).collect()
    }

    /// The words that [`parse`](Self::parse) reads back.
    pub fn to_words(&self) -> Vec<String> {
        let switches = [
            ("--trace-hca", self.trace_hca),
            ("--stay-up", self.stay_up),
            ("--no-scatter-to-cqe", !self.scatter_to_cqe),
            ("--ipoib", self.ipoib),
        ];
        let mut words: Vec<String> =
            switches.into_iter().filter(|(_, on)| *on).map(|(name, _)| name.into()).collect();
        let mut add = |name: &str, value: Option<String>| {
            words.extend(value.into_iter().flat_map(|value| [name.into(), value]));
        };
        add("--ip", self.ip.map(|ip| ip.to_string()));
        add("--ip", self.dhcp.then(|| Address::Dhcp.to_string()));
        add("--gateway", self.gateway.map(|gateway| gateway.to_string()));
        add("--ip6", self.ip6.map(|ip| ip.to_string()));
        add("--gateway6", self.gateway6.map(|gateway| gateway.to_string()));
        add("--ip2", self.ip2.map(|ip| ip.to_string()));
        add("--eth-mtu", self.ethernet_mtu.map(|mtu| mtu.to_string()));
        add("--vlan", self.vlan.map(|id| id.to_string()));
        add("--trust", self.qos.trust.map(|trust| trust.to_string()));
        add("--pfc", self.qos.pfc.map(|pfc| pfc.to_string()));
        add("--dscp-prio", self.qos.dscp_priorities.map(|map| map.to_string()));
        add("--nic", self.nic.map(|mac| mac.to_string()));
        add("--vfio", (!self.vfio.is_empty()).then(|| self.vfio.join(",")));
        add("--idle", Some(self.idle.name().into()));
        words.extend(self.to_words_for_libibverbs());
        words
    }

    /// The IPv4 configuration of a program that connects to `server`, or of a server if that is
    /// `None`.
    pub fn ip_config(&self, server: Option<IpAddr>) -> Result<IpConfig, String> {
        let cidr = self.ip.unwrap_or(Cidr::default_for(server));
        let config =
            IpConfig { address: cidr.address, prefix_len: cidr.prefix_len, gateway: self.gateway };
        config
            .check()
            .map_err(|error| format!("{error}; check --ip (now {cidr}) and --gateway"))?;
        Ok(config)
    }

    /// The IPv6 configuration, if the interface has more than a link-local address.
    pub fn ipv6_config(&self) -> Result<Option<Ipv6Config>, String> {
        let Some(cidr @ Cidr6 { address, prefix_len }) = self.ip6 else {
            return self.gateway6.map_or(Ok(None), |_| Err("--gateway6 needs --ip6".into()));
        };
        let config = Ipv6Config { address, prefix_len, gateway: self.gateway6 };
        let explain = |error| format!("{error}; check --ip6 (now {cidr}) and --gateway6");
        config.check().map(|()| Some(config)).map_err(explain)
    }

    /// The interface of the second port, for a program that has one; `None` leaves it to DHCP.
    pub fn second_ip_config(&self, server: Option<IpAddr>) -> Result<Option<IpConfig>, String> {
        let cidr = match self.ip2 {
            Some(Address::Static(cidr)) => cidr,
            Some(Address::Dhcp) => return Ok(None),
            None if self.dhcp => return Ok(None),
            None => Cidr::default_for(server).second(),
        };
        let config = IpConfig { address: cidr.address, prefix_len: cidr.prefix_len, gateway: None };
        config.check().map(|()| Some(config)).map_err(|error| format!("{error}; check --ip2"))
    }

    /// Refuses what a job would not act on, and addresses that cannot work.
    pub fn check_for(&self, job: &Job) -> Result<(), String> {
        if self.ip2.is_some() && !job.has_two_ports() {
            return Err("--ip2 is the address of the second port; give the program -O".into());
        }
        if self.vlan.is_some() && matches!(job, Job::Perftest(it) if it.program().is_raw()) {
            return Err(
                "raw Ethernet builds its own frames; leave out --vlan, and give it --vlan_en"
                    .into(),
            );
        }
        self.ipv6_config().and(self.second_ip_config(job.server())).map(drop)
    }
}
