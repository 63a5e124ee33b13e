//! Resets a card, and starts its two rings.

use core::time::Duration;

use ibv_hermit::Mac;
use ibv_hermit_hal::Platform;

use crate::IntelError;
use crate::products::Family;
use crate::registers::*;

/// The card loads its settings from its NVM in this time, and must not be touched meanwhile.
const RESET_TIME: Duration = Duration::from_millis(20);
/// A read and a write of the internal PHY's control register through MDIC, and its bits.
const READ_PHY_CONTROL: u32 = 2 << 26 | 1 << 21;
const WRITE_PHY_CONTROL: u32 = 1 << 26 | 1 << 21;
const MDIC_READY: u32 = 1 << 28;
const MDIC_ERROR: u32 = 1 << 30;
const POWER_DOWN: u32 = 1 << 11;
const RESTART_NEGOTIATION: u32 = 1 << 12 | 1 << 9;

/// Stops all traffic and interrupts.
pub fn quiesce(bar: Bar) {
    bar.write(IMC, u32::MAX);
    bar.write(RCTL, 0);
    bar.update(TCTL, ENABLE, 0);
}

pub fn mac(bar: Bar) -> Mac {
    let [[a, b, c, d], [e, f, ..]] = [RAL, RAH].map(|offset| bar.read(offset).to_le_bytes());
    Mac([a, b, c, d, e, f])
}

/// Takes the card from whichever driver had it, and lets its link come up.
pub fn reset(bar: Bar, family: Family, platform: &impl Platform) -> Result<(), IntelError> {
    if bar.read(STATUS) == u32::MAX {
        return Err(IntelError::Faulty("does not answer on the PCI bus"));
    }
    quiesce(bar);
    if family != Family::Chipset {
        // A reset in the middle of a DMA can hang the bus. If one does not end, the reset is the cure.
        bar.update(CTRL, 0, CTRL_GIO_MASTER_DISABLE);
        bar.await_value(platform, STATUS, |status| status & STATUS_GIO_MASTER == 0);
        bar.update(CTRL, 0, CTRL_RESET);
    }
    let end = platform.after(RESET_TIME);
    while platform.now() < end {
        platform.halt(end);
    }
    bar.await_value(platform, CTRL, |control| control & CTRL_RESET == 0)
        .ok_or(IntelError::Faulty("does not come back from its reset"))?;
    quiesce(bar);
    let unwanted = CTRL_GIO_MASTER_DISABLE | CTRL_FORCE_SPEED_AND_DUPLEX | CTRL_STRIP_VLAN;
    bar.update(CTRL, unwanted, CTRL_SET_LINK_UP);
    bar.update(CTRL_EXT, 0, CTRL_EXT_DRIVER_LOADED);
    if family != Family::Chipset {
        wake_phy(bar, platform);
    }
    Ok(())
}

/// Linux turns the PHY off when it takes the interface down, and a reset does not turn it on. QEMU's igb
/// has no link until it is told to negotiate.
fn wake_phy(bar: Bar, platform: &impl Platform) {
    let access = |command| {
        bar.write(MDIC, command);
        let answer = bar.await_value(platform, MDIC, |value| value & MDIC_READY != 0);
        answer.filter(|value| value & MDIC_ERROR == 0).map(|value| value & 0xffff)
    };
    let has_no_link = bar.read(STATUS) & STATUS_LINK_UP == 0;
    if let Some(control) = access(READ_PHY_CONTROL).filter(|it| has_no_link || it & POWER_DOWN != 0)
    {
        access(WRITE_PHY_CONTROL | control & !POWER_DOWN | RESTART_NEGOTIATION);
    }
}

/// Starts both rings. `buffer_len` is that of a receive buffer: a power of two from 2 to 16 KiB.
pub fn enable_rings(
    bar: Bar,
    family: Family,
    platform: &impl Platform,
    buffer_len: usize,
    has_long_frames: bool,
) -> Result<(), IntelError> {
    let mut receiving = ENABLE | RCTL_PROMISCUOUS | RCTL_BROADCAST | RCTL_STRIP_CRC;
    if has_long_frames {
        receiving |= RCTL_LONG_PACKETS;
    }
    if family == Family::Igb {
        bar.write(SRRCTL, SRRCTL_ADVANCED_DESCRIPTORS | (buffer_len / 1024) as u32);
        bar.write(RLPML, buffer_len as u32 - 1);
        for ring in [RECEIVE_RING, SEND_RING] {
            bar.write(ring + DCTL, DCTL_ENABLE);
            bar.await_value(platform, ring + DCTL, |control| control & DCTL_ENABLE != 0)
                .ok_or(IntelError::Faulty("does not start its rings"))?;
        }
    } else {
        // These descriptors have the layout of igb's.
        bar.update(RFCTL, 0, RFCTL_EXTENDED_DESCRIPTORS);
        bar.write(RDTR, 0);
        bar.write(SEND_RING + DCTL, TXDCTL_OF_E1000E);
        // The codes 3, 2 and 1 stand for 4, 8 and 16 KiB.
        if buffer_len > 2048 {
            receiving |= RCTL_LARGE_BUFFERS | (15 - buffer_len.ilog2()) << 16;
        }
    }
    bar.write(RCTL, receiving);
    bar.update(TCTL, 0, ENABLE | TCTL_PAD_SHORT_PACKETS);
    Ok(())
}
