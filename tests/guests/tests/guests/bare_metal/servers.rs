//! What the firmware of large servers presents.

use std::fs;

use super::pc::Pc;
use super::write_image;
use crate::comparison::assert_has;
use crate::launcher::Bench;

/// Where q35 has the configuration space of its one segment.
const ECAM: u64 = 0xb000_0000;

/// Returns QEMU's option for an ACPI table. QEMU adds the checksum.
fn table(bench: &Bench, file: &str, signature: &[u8; 4], body: &[u8]) -> String {
    let len = (36 + body.len() as u32).to_le_bytes();
    fs::write(bench.folder().join(file), [&signature[..], &len, &[1; 28], body].concat()).unwrap();
    format!("-acpitable file={file}")
}

#[test]
fn odd_acpi_tables_and_an_iommu_do_not_stop_the_boot() {
    let bench = Bench::new();
    write_image(&bench, "--format elf -o a.elf --idle halt selftest card");
    let tables = [
        table(&bench, "madt", b"APIC", &[0; 8]),
        table(&bench, "odd", b"\xff\xfe\x80\x81", &[]),
        table(&bench, "ssdt", b"SSDT", b"_S5_"),
        table(&bench, "mcfg", b"MCFG", &[0xff; 11]),
        table(&bench, "dmar", b"DMAR", &[0; 14]),
    ];
    let machine = "-smp 2,maxcpus=8 -device intel-iommu,intremap=on -device e1000e,romfile=";
    let mut pc = Pc::power_on(
        &bench,
        &format!("-kernel a.elf -serial stdio {machine} {}", tables.join(" ")),
    );
    assert_has(&pc.ends_with(0), &["ok     teardown"]);
}

/// QEMU has one segment, so a second table shows the bus behind a root port as a segment of its own.
#[test]
fn a_card_in_another_pci_segment_is_found() {
    let bench = Bench::new();
    write_image(&bench, "--format elf -o a.elf selftest devices");
    let entry = [&(ECAM + (1 << 20)).to_le_bytes()[..], &[7, 0, 0, 0], &[0; 4]].concat();
    let segment = table(&bench, "mcfg", b"MCFG", &[&[0; 8][..], &entry].concat());
    let card = "-device pcie-root-port,id=root,chassis=1 -device e1000e,bus=root,romfile=";
    let mut pc = Pc::power_on(&bench, &format!("-kernel a.elf -serial stdio {card} {segment}"));
    assert_has(
        &pc.wait_for("[exit status"),
        &["01:00.0 0200 8086:10d3", "0007:00:00.0 0200 8086:10d3"],
    );
}
