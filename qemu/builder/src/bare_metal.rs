//! The changes that let the kernel run on a real machine, under the loader's monitor.

use crate::kernel::Edit;

const ACPI: &str = "src/arch/x86_64/kernel/acpi.rs";
const APIC: &str = "src/arch/x86_64/kernel/apic.rs";
const ARCH: &str = "src/arch/x86_64/kernel/mod.rs";

pub(crate) const EDITS: &[Edit] = &[
    Edit {
        file: APIC,
        old: "use super::interrupts::IDT;",
        new: "pub mod monitor;\nuse super::interrupts::IDT;",
    },
    // The terminal is the monitor's, and the machine returns to it instead of powering off.
    Edit {
        file: "src/arch/x86_64/kernel/serial.rs",
        old: "serial.init();",
        new: "if !apic::monitor::is_present() { serial.init() }",
    },
    Edit {
        file: ARCH,
        old: "self.serial_port.send(buf);",
        new: "if !apic::monitor::write(buf) { self.serial_port.send(buf) }",
    },
    Edit {
        file: ARCH,
        old: "serial::install_serial_interrupt();",
        new: "if apic::monitor::is_present() { apic::monitor::take_interrupts() }\n\
              else { serial::install_serial_interrupt() }",
    },
    Edit {
        file: "src/arch/x86_64/kernel/processor.rs",
        old: "pub fn shutdown(error_code: i32) -> ! {",
        new: "pub fn shutdown(error_code: i32) -> ! {\n\tsuper::apic::monitor::leave(error_code);",
    },
    // An I/O APIC with more than 24 inputs was a panic, and so was a second one.
    Edit {
        file: APIC,
        old: "\t\tinit_ioapic();",
        new: "\t\tif !monitor::is_present() { init_ioapic() }",
    },
    Edit {
        file: APIC,
        old: "init_ioapic_address(PhysAddr::new(ioapic_record.address.into()));",
        new: "if ioapic_record.global_system_interrupt_base == 0 {\n\
              init_ioapic_address(PhysAddr::new(ioapic_record.address.into())) }",
    },
    // So was a wrong checksum, which firmware has and other systems pass over.
    Edit {
        file: ACPI,
        old: "verify_checksum(table.header_start_address(), table.header.length as usize).is_ok()",
        new: "true",
    },
    Edit {
        file: ACPI,
        old: "verify_checksum(dsdt.header_start_address(), dsdt.header.length as usize).is_ok()",
        new: "true",
    },
    // And so was an open quote, which a person at the prompt may well type.
    Edit {
        file: "src/env.rs",
        old: "shell_words::split(args).unwrap();",
        new: "shell_words::split(args).unwrap_or_else(|_| {\n\
              println!(\"error: the command line has an open quote\");\n\
              crate::arch::processor::shutdown(2) });",
    },
];
