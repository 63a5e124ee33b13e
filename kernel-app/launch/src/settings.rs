//! The options that stand before PROGRAM on the image's command line.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::fmt;
use core::net::Ipv4Addr;
use core::str::FromStr;

use ibv_hermit::platform::IdlePolicy;
use ibv_hermit_net::IpConfig;

/// An address with the length of its network prefix, such as `192.0.2.1/24`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cidr {
    /// The address.
    pub address: Ipv4Addr,
    /// The prefix length.
    pub prefix_len: u8,
}

impl Cidr {
    /// A server's default.
    pub const SERVER: Self = Self { address: Ipv4Addr::new(192, 0, 2, 1), prefix_len: 24 };
    /// A client's default.
    pub const CLIENT: Self = Self { address: Ipv4Addr::new(192, 0, 2, 2), prefix_len: 24 };

    /// The default for a program that connects to `server`, or that is one.
    pub fn default_for(server: Option<Ipv4Addr>) -> Self {
        if server.is_some_and(|server| server != Self::CLIENT.address) {
            Self::CLIENT
        } else {
            Self::SERVER
        }
    }
}

impl FromStr for Cidr {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |(address, prefix_len): (&str, &str)| {
            Some(Self {
                address: address.parse().ok()?,
                prefix_len: prefix_len.parse().ok().filter(|&len| len <= 32)?,
            })
        };
        text.split_once('/')
            .and_then(parse)
            .ok_or_else(|| format!("expected ADDRESS/PREFIX, such as {}", Self::SERVER))
    }
}

impl fmt::Display for Cidr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix_len)
    }
}

const DHCP: &str = "dhcp";

/// The value of `--ip`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Address {
    /// This one.
    Static(Cidr),
    /// Whichever a DHCP server grants.
    Dhcp,
}

impl FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            DHCP => Ok(Self::Dhcp),
            _ => text.parse().map(Self::Static).map_err(|problem| format!("{problem}, or {DHCP}")),
        }
    }
}

/// Reads `spin` or `halt`.
pub fn parse_idle(text: &str) -> Result<IdlePolicy, String> {
    let mut policies = [IdlePolicy::Spin, IdlePolicy::Halt].into_iter();
    policies.find(|policy| policy.name() == text).ok_or_else(|| "expected spin or halt".to_string())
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
    /// `--idle`.
    pub idle: IdlePolicy,
    /// `--trace-hca`: print every command to the card's firmware, and its answer.
    pub trace_hca: bool,
    /// `--eth-mtu`: the MTU of a ConnectX's Ethernet port, if not the one that it has.
    pub ethernet_mtu: Option<u16>,
    /// `--records`: mark each line of output for the launcher.
    pub records: bool,
    /// `--condition NAME=VALUE`: what only the launcher knows about the measurement.
    pub conditions: Vec<(String, String)>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            ip: None,
            dhcp: false,
            gateway: None,
            idle: IdlePolicy::Spin,
            trace_hca: false,
            ethernet_mtu: None,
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
        {
            words = rest;
            match name.as_str() {
                "--records" => settings.records = true,
                "--trace-hca" => settings.trace_hca = true,
                _ => {
                    let value = words.split_off_first().map_or("", String::as_str);
                    let explain = |problem| format!("{name} {value:?}: {problem}");
                    settings.set(name, value).map_err(explain)?;
                }
            }
        }
        Ok((settings, words))
    }

    /// Replaces any earlier choice of address.
    pub fn set_address(&mut self, address: Address) {
        (self.ip, self.dhcp) = match address {
            Address::Static(cidr) => (Some(cidr), false),
            Address::Dhcp => (None, true),
        };
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "--ip" => self.set_address(value.parse()?),
            "--gateway" => {
                self.gateway = Some(value.parse().map_err(|_| "expected an IPv4 address")?)
            }
            "--eth-mtu" => {
                let mtu = value.parse().ok().filter(|mtu| (576..=9600).contains(mtu));
                self.ethernet_mtu = Some(mtu.ok_or("expected a number from 576 to 9600")?);
            }
            "--idle" => self.idle = parse_idle(value)?,
            "--condition" => {
                let (name, value) = value.split_once('=').ok_or("expected NAME=VALUE")?;
                self.conditions.push((name.into(), value.into()));
            }
            _ => {
                return Err(
                    "only --ip, --gateway, --eth-mtu, --idle and --trace-hca may stand before the program"
                        .into(),
                );
            }
        }
        Ok(())
    }

    /// The words that [`parse`](Self::parse) reads back.
    pub fn to_words(&self) -> Vec<String> {
        let switches = [("--records", self.records), ("--trace-hca", self.trace_hca)];
        let mut words: Vec<String> =
            switches.into_iter().filter(|(_, on)| *on).map(|(name, _)| name.into()).collect();
        let mut add = |name: &str, value: Option<String>| {
            words.extend(value.into_iter().flat_map(|value| [name.into(), value]));
        };
        add("--ip", self.ip.map(|ip| ip.to_string()));
        add("--ip", self.dhcp.then(|| DHCP.into()));
        add("--gateway", self.gateway.map(|gateway| gateway.to_string()));
        add("--eth-mtu", self.ethernet_mtu.map(|mtu| mtu.to_string()));
        add("--idle", Some(self.idle.name().into()));
        for (name, value) in &self.conditions {
            add("--condition", Some(format!("{name}={value}")));
        }
        words
    }

    /// The interface of a program that connects to `server`, or that is one.
    pub fn ip_config(&self, server: Option<Ipv4Addr>) -> Result<IpConfig, String> {
        let cidr = self.ip.unwrap_or(Cidr::default_for(server));
        let config =
            IpConfig { address: cidr.address, prefix_len: cidr.prefix_len, gateway: self.gateway };
        config
            .check()
            .map_err(|error| format!("{error}; check --ip (now {cidr}) and --gateway"))?;
        Ok(config)
    }
}
