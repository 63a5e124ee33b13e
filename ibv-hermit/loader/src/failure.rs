//! Ends the guest with a message on the serial port.

use core::arch::asm;
use core::fmt::{self, Write};
use core::panic::PanicInfo;

pub const SERIAL_PORT: u16 = 0x3f8;
const LINE_STATUS: u16 = SERIAL_PORT + 5;
const TRANSMITTER_EMPTY: u8 = 0x20;

/// QEMU's `isa-debug-exit`, and the value that the kernel would write there for status 1.
const EXIT_PORT: u16 = 0xf4;
const EXIT_FAILED: u8 = 0x21;

fn write_port(port: u16, value: u8) {
    // SAFETY: neither the UART nor the exit device touches memory.
    unsafe { asm!("out dx, al", in("dx") port, in("al") value) }
}

fn transmitter_empty() -> bool {
    let status: u8;
    // SAFETY: reading the UART's status touches no memory.
    unsafe { asm!("in al, dx", in("dx") LINE_STATUS, out("al") status) }
    status & TRANSMITTER_EMPTY != 0
}

struct Serial;

impl Write for Serial {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            while !transmitter_empty() {}
            write_port(SERIAL_PORT, byte);
        }
        Ok(())
    }
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    let _ = writeln!(Serial, "error: {}", info.message());
    write_port(EXIT_PORT, EXIT_FAILED);
    loop {
        // SAFETY: halting touches no memory.
        unsafe { asm!("hlt") }
    }
}
