//! The values of options, and their help.

use clap::ValueEnum;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};

use crate::experiment::{Choice, Suite};
use crate::linux::Tuning;
use crate::spec::{Accelerator, Card, Idle, Product, Role, System};

/// Gives clap the name and the help of each value of a type that knows nothing of clap.
macro_rules! values {
    ($type:ty { $($variant:ident = $name:expr, $help:literal;)* }) => {
        impl ValueEnum for $type {
            fn value_variants<'a>() -> &'a [Self] {
                &[$(Self::$variant),*]
            }

            fn to_possible_value(&self) -> Option<PossibleValue> {
                Some(match self {
                    $(Self::$variant => PossibleValue::new($name).help($help),)*
                })
            }
        }
    };
}

values!(Accelerator {
    Kvm = Self::Kvm.name(), "The host's CPU runs the guest";
    Tcg = Self::Tcg.name(), "QEMU emulates the CPU";
});

values!(Card {
    Soft = Self::Soft.name(), "Software RoCE on a modern virtio-net card";
    SoftTransitional = Self::SoftTransitional.name(), "The same on a transitional card, as Proxmox presents it";
    E1000e = Self::E1000e.name(), "Software RoCE on an Intel 82574L";
    Igb = Self::Igb.name(), "Software RoCE on an Intel 82576";
    ConnectxModel = Self::ConnectxModel.name(), "A model of a ConnectX card; Linux's own stack takes it only in `compare`";
    ConnectxModelVf = Self::ConnectxModelVf.name(), "The same as a virtual function";
    ConnectxModelIb = Self::ConnectxModelIb.name(), "The same with an InfiniBand port";
});

values!(Role {
    Server = "server", "The end that starts first";
    Client = "client", "The end that connects";
});

values!(Product {
    Cx4 = Self::Cx4.name(), "A ConnectX-4";
    Cx6dx = Self::Cx6dx.name(), "A ConnectX-6 Dx, which has only Ethernet";
});

values!(Suite {
    Quick = "quick", "Write latency, bandwidth and message rate";
    Verbs = "verbs", "Those, and the latency of send, read and atomic";
    Sizes = "sizes", "Write latency and bandwidth from small messages to 64 KiB";
    Tools = "tools", "multi_mr, mr_reg_time and sample_stream";
    System = "system", "Noise, wake-ups, control calls and start-up";
});

values!(Tuning {
    Stock = Self::Stock.name(), "As the distribution ships it";
    Quiet = Self::Quiet.name(), "No mitigations, and the TSC trusted";
    Isolated = Self::Isolated.name(), "Also a CPU of its own with no tick and no interrupts, and locked memory";
});

/// Each system's name and help. A floor works only beside another floor, so those come last.
const SYSTEMS: [(&str, System, &str); 6] = [
    ("hermit", System::HERMIT, "Our image"),
    ("linux", System::LINUX_STOCK, "Stock perftest on soft-RoCE"),
    ("linux-native", System::LINUX_OWN, "Our programs, built for Linux, on soft-RoCE"),
    ("linux-same-stack", System::SAME_STACK, "Our programs and our drivers in a Linux process"),
    ("floor", System::FLOOR, "Our image with no RDMA work"),
    ("linux-floor", System::LINUX_FLOOR, "The same in a Linux process"),
];

fn system_named(name: &str) -> Option<System> {
    SYSTEMS.iter().find(|system| system.0 == name).map(|system| system.1)
}

/// What one end of `pair` runs, or the nodes of `fabric`.
pub fn system_parser() -> impl TypedValueParser<Value = System> {
    let [ends @ .., _, _] = SYSTEMS;
    let names = ends.map(|(name, _, help)| PossibleValue::new(name).help(help));
    PossibleValuesParser::new(names).map(|name| system_named(&name).expect("clap has checked it"))
}

/// A value of `--systems`, such as `linux` or `hermit:halt`.
pub fn parse_choice(text: &str) -> Result<Choice, String> {
    let (name, idle) = match text.trim().rsplit_once(':') {
        Some((name, "spin")) => (name, Some(Idle::Spin)),
        Some((name, "halt")) => (name, Some(Idle::Halt)),
        _ => (text.trim(), None),
    };
    let names = SYSTEMS.map(|system| system.0).join(", ");
    let software = system_named(name)
        .ok_or(format!("expected one of {names}, perhaps with :spin or :halt"))?;
    Ok(Choice { name: text.trim().into(), software, idle })
}

pub fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches(['%', ' ']).parse().ok();
    percent
        .filter(|percent| (0.0..f64::INFINITY).contains(percent))
        .ok_or("expected a percentage such as 5 or 2.5")
}

pub fn idle_parser() -> impl TypedValueParser<Value = Idle> {
    let named = |name: String| if name == Idle::Spin.name() { Idle::Spin } else { Idle::Halt };
    PossibleValuesParser::new([Idle::Spin.name(), Idle::Halt.name()]).map(named)
}

/// Parses a memory size, and returns it in MiB.
pub fn parse_memory(text: &str) -> Result<u64, &'static str> {
    let (count, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let factor = match unit.to_ascii_uppercase().as_str() {
        "" | "M" | "MB" | "MIB" => Some(1),
        "G" | "GB" | "GIB" => Some(1024),
        _ => None,
    };
    let mib = factor.and_then(|factor| count.parse::<u64>().ok()?.checked_mul(factor));
    mib.ok_or("expected a size such as 64, 64M or 2G")
}
