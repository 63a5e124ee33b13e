//! `selftest`: shows that the image boots, its clock and its cards, and how it ends when it breaks.

use std::collections::VecDeque;
use std::sync::Mutex;

use hermit_perftest_common::{Console, FAILED};
use hermit_perftest_launch::Settings;
use hermit_perftest_tools::{check_device, describe_device};
use ibv_hermit::Context;
use ibv_hermit_platform::{Machine, pci};
use ibv_hermit_system::{Address, DriverDevice, OpenError, PolledDevice, Setup, device_names};

use crate::drivers::setup_of;
use crate::{Refusal, not_opened, wrong_usage};

const NETWORK_CLASS: u16 = 0x02;
const INFINIBAND_CLASS: u16 = 0x0c06;
/// More than a start and all the steps give.
const MAX_TRACED_LINES: usize = 400;

/// The latest commands to the card's firmware, with their replies.
static TRACE: Mutex<VecDeque<String>> = Mutex::new(VecDeque::new());

pub fn run(
    settings: &Settings,
    arguments: &[String],
    console: &dyn Console,
) -> Result<u8, Refusal> {
    // The GIDs follow from the address, and no DHCP server need be there for that.
    let ip = settings.ip_config(None).or_else(|problem| match settings.dhcp {
        true => Settings::default().ip_config(None),
        false => Err(problem),
    });
    let mut setup = setup_of(settings, Address::Fixed(ip.map_err(wrong_usage)?))?;
    setup.has_peer = false;
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => console.output(&format!("Hermit is up: {}", Machine::calibrate().rate())),
        ["devices"] => return Ok(list_devices(&setup, console)),
        ["card"] => return check_card(None, setup, console),
        ["card", name] => return check_card(Some(name), setup, console),
        ["panic"] => panic!("selftest asked for it"),
        // SAFETY: the invalid opcode ends the guest, which is the point.
        ["fault"] => unsafe { std::arch::asm!("ud2", options(noreturn)) },
        _ => {
            return Err(wrong_usage(
                "selftest takes nothing, `devices`, `card [NAME]`, `panic` or `fault`".into(),
            ));
        }
    }
    Ok(0)
}

fn network_cards() -> Vec<pci::Identity> {
    let is_card =
        |it: &pci::Identity| it.class >> 8 == NETWORK_CLASS || it.class == INFINIBAND_CLASS;
    pci::functions().filter(is_card).collect()
}

fn print_card(card: &pci::Identity, console: &dyn Console) {
    let bars: Vec<_> = card.bar_addresses().map(|address| format!("{address:#x}")).collect();
    console.output(&format!("{card}, memory at {}", bars.join(" ")));
}

fn print_fact(label: &str, value: &str, console: &dyn Console) {
    console.output(&format!(" {:<16}: {value}", label.replace('_', " ")));
}

fn print_warnings(context: &Context<DriverDevice>, console: &dyn Console) {
    context.warnings().iter().for_each(|warning| console.remark(&format!("note: {warning}")));
}

/// Returns the exit status. A device that does not start costs only its own lines.
fn list_devices(setup: &Setup, console: &dyn Console) -> u8 {
    let cards = network_cards();
    console.output(&format!("Network cards: {}", cards.len()));
    cards.iter().for_each(|card| print_card(card, console));
    let describe = |name: &str| -> Result<(), Box<dyn std::error::Error>> {
        let device = PolledDevice::open(Some(name), setup)?;
        let is_of_card =
            |label: &str| !["clock", "cpu_clock", "idle_policy", "icrc_routine"].contains(&label);
        for (label, value) in device.conditions.iter().filter(|(label, _)| is_of_card(label)) {
            print_fact(label, value, console);
        }
        describe_device(&device.context)?
            .iter()
            .for_each(|(label, value)| print_fact(label, value, console));
        print_warnings(&device.context, console);
        Ok(())
    };
    let mut status = 0;
    for name in device_names() {
        console.output(&name);
        if let Err(error) = describe(&name) {
            console.remark(&format!("error: {error}"));
            status = FAILED;
        }
    }
    status
}

fn keep_trace(line: &str) {
    let mut trace = TRACE.lock().expect("a panic ends the guest");
    if trace.len() == MAX_TRACED_LINES {
        trace.pop_front();
    }
    trace.push_back(line.into());
}

fn check_card(name: Option<&str>, mut setup: Setup, console: &dyn Console) -> Result<u8, Refusal> {
    setup.trace_to = Some(keep_trace);
    let mut failure = None;
    let mut step = |name: &str, outcome: Result<&str, &str>| {
        let (Ok(text) | Err(text)) = outcome;
        console
            .output(&format!("{:<7}{name}: {text}", if outcome.is_ok() { "ok" } else { "FAILED" }));
        failure = outcome.err().map(|cause| format!("{name}: {cause}")).or(failure.take());
    };
    let mut facts = Vec::new();
    match PolledDevice::open(name, &setup) {
        Err(OpenError::Failed(cause)) => step("bring-up", Err(&cause)),
        Err(error) => return Err(not_opened(error)),
        Ok(device) => {
            let context = &device.context;
            let card = device.conditions.iter().find(|(label, _)| *label == "card");
            let card = card.map_or("virtio-net", |(_, card)| card);
            step("bring-up", Ok(&format!("{} on {card}", context.attributes().name)));
            let has_passed = check_device(context, &mut step);
            facts.extend(
                device.conditions.iter().map(|(label, value)| (label.to_string(), value.clone())),
            );
            facts.extend(
                context.port_counters(1).into_iter().map(|(name, count)| (name, count.to_string())),
            );
            print_warnings(context, console);
            if has_passed {
                let outcome = device.shut_down().map_err(|error| error.to_string());
                step("teardown", outcome.as_ref().map(|()| "done").map_err(String::as_str));
            }
        }
    }
    let Some(failure) = failure else { return Ok(0) };
    print_report(&failure, &facts, console);
    Err((FAILED, format!("{failure}. The report above has all that is needed to look into it")))
}

fn print_report(failure: &str, facts: &[(String, String)], console: &dyn Console) {
    console.output("---- Report ----");
    console.output(&format!("hermit-perftest {}: {failure}", env!("CARGO_PKG_VERSION")));
    console.output(&format!("Command: {}", crate::os::command_line().join(" ")));
    facts.iter().for_each(|(label, value)| console.output(&format!("{label}: {value}")));
    for card in network_cards() {
        print_card(&card, console);
        for (row, words) in card.configuration().chunks(8).enumerate() {
            let words: Vec<_> = words.iter().map(|word| format!("{word:08x}")).collect();
            console.output(&format!(" {:02x}: {}", 32 * row, words.join(" ")));
        }
    }
    TRACE.lock().expect("a panic ends the guest").drain(..).for_each(|line| console.output(&line));
    console.output("---- End of the report ----");
}
