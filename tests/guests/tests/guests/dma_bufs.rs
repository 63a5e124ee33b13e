//! Linux's dma-bufs and Level Zero, with udmabuf in the place of a GPU.

use std::fs;
use std::path::PathBuf;

use hermit_perftest::host::apt;
use hermit_perftest::linux::{NATIVE_PATH, OWN_PROGRAM, OwnLinux};
use hermit_perftest::spec::{Card, Product};
use ibv_hermit_linux::level_zero::FACTS;

use crate::comparison::assert_has;
use crate::connectx_linux::duo::Duo;
use crate::debian;
use crate::launcher::Bench;

/// Debian's loader and headers.
fn level_zero() -> PathBuf {
    apt::unpacked("ze", &[&debian::own_release()], &["libze-dev"]).unwrap()
}

#[test]
fn every_struct_and_constant_is_that_of_level_zeros_header() {
    let bench = Bench::new();
    let assertion = |(fact, value): &(&str, usize)| {
        format!("_Static_assert({} == {value}, \"\");\n", fact.replace("r#", ""))
    };
    assert!(FACTS.len() > 70);
    let source = format!(
        "#include <stddef.h>\n#include <level_zero/ze_api.h>\n{}",
        String::from_iter(FACTS.iter().map(assertion))
    );
    fs::write(bench.folder().join("facts.c"), source).unwrap();
    bench.shell(&format!(
        "gcc -fsyntax-only -idirafter '{}/usr/include' facts.c",
        level_zero().display()
    ));
}

/// An archive of our program, the loader and the test driver, which the guest gets in our program's place.
fn software() -> Vec<u8> {
    let bench = Bench::new();
    fs::write(bench.folder().join("native"), OWN_PROGRAM).unwrap();
    // The loader asks a driver for every table, so those that the driver lacks are left empty.
    bench.shell(&format!(
        r#"usr='{}/usr'
        grep -oh '^ze.\?Get[A-Za-z]*ProcAddrTable' "$usr"/include/level_zero/ze*_ddi.h |
            sed 's/.*/__attribute__((weak)) int &(void) {{ return 0; }}/' >tables.c
        gcc -shared -fPIC -Wall -Werror -idirafter "$usr/include" -o driver.so "$CHECKOUT/tests/guests/c/level_zero_driver.c" tables.c
        mkdir lib; cp "$usr"/lib/*/lib{{ze_loader.so.1,stdc++.so.6}} "$(gcc -print-file-name=libgcc_s.so.1)" "$(gcc -print-file-name=libm.so.6)" lib
        chmod +x native; tar -cf all.tar native driver.so lib"#,
        level_zero().display()
    ));
    fs::read(bench.folder().join("all.tar")).unwrap()
}

#[test]
#[ignore = "slow: it boots Linux twice"]
fn mr_reg_registers_udmabuf_and_a_test_drivers_gpu_memory_on_the_model() {
    // Debian 12's kernel has no udmabuf.
    let system = debian::system("trixie");
    let linux = OwnLinux {
        kernel: Some(debian::kernel_in(&system)),
        modules: Some(system),
        ..OwnLinux::default()
    };
    let cards = [(Card::ConnectxModel, &["--umr"][..]), (Card::Soft, &[])];
    let mut duo = Duo::boot_with(Product::Cx6dx, &linux, &software(), cards);
    for guest in &mut duo.guests {
        guest.shell(&format!("tar -xf {NATIVE_PATH} -C /tmp"));
    }
    let [model, rxe] = &mut duo.guests;
    let proof = ["RDMA write: 3000000 bytes verified", "RDMA read: 3000000 bytes verified"];
    let output = model.shell("/tmp/native mr_reg -m host -S 3000000");
    assert_has(&output, &[&proof[..], &["ibv_reg_dmabuf_mr"]].concat());

    let with_gpu =
        "LD_LIBRARY_PATH=/tmp/lib ZE_ENABLE_ALT_DRIVERS=/tmp/driver.so /tmp/native mr_reg";
    for kind in ["host", "device", "shared"] {
        for (flag, call) in [("", "by ibv_reg_dmabuf_mr"), ("-R", "by ibv_reg_mr")] {
            let output = model.shell(&format!("{with_gpu} --gpu 0 -m {kind} -S 3000000 {flag}"));
            assert_has(
                &output,
                &[&proof[..], &[call, &format!("driver: {kind} memory"), "driver: freed"]].concat(),
            );
        }
    }
    for (line, words) in [
        ("/tmp/native mr_reg --gpu 0", "apt install libze1"),
        ("LD_LIBRARY_PATH=/tmp/lib /tmp/native mr_reg --gpu 0", "finds no GPU"),
        (&format!("{with_gpu} --gpu 1"), "there is no GPU 1"),
        (&format!("{with_gpu} --gpu 0 -S 100000000"), "try a smaller size"),
        (&format!("{with_gpu} --gpu 0"), "-R registers it by its address"),
    ] {
        assert_has(&rxe.shell(&format!("! {line} -m device 2>&1")), &[words]);
    }
    model.unload();
}
