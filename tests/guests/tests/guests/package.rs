//! The Debian package, unpacked away from the checkout, and the Linux build's names.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use crate::comparison::assert_has;
use crate::launcher::{Bench, Running};

fn output(bench: &Bench, script: &str) -> String {
    let mut command = Command::new("bash");
    command.args(["-ec", script]).current_dir(bench.folder()).env_remove("CONNECTX_MODEL");
    let outcome = Running::start(command).finish();
    assert_eq!(outcome.status, 0, "{script}\n{outcome:#?}");
    outcome.output
}

#[test]
fn the_linux_build_goes_by_the_name_that_it_is_called_by() {
    let bench = Bench::new();
    bench.succeed("image --format linux -o native");
    symlink("native", bench.folder().join("ib_read_bw")).unwrap();
    assert_has(
        &output(&bench, "./native --help"),
        &["PROGRAM [FLAGS] [SERVER]", "  ib_send_lat\n"],
    );
    assert_has(&output(&bench, "./ib_read_bw --help"), &["ib_read_bw [FLAGS] SERVER", "--outs"]);
    assert_eq!(output(&bench, "./ib_read_bw --version"), "Version: 6.06\n");
}

#[test]
#[ignore = "slow: it makes a release build"]
fn the_package_has_every_device_its_manuals_and_its_completions() {
    let bench = Bench::new();
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap();
    let built = Command::new(checkout.join("qemu/package")).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let package = String::from_utf8(built.stdout).unwrap();
    output(&bench, &format!("dpkg-deb --extract {} .", shell_words::quote(package.trim())));

    // The checkout is hidden, as on a machine that has only the package.
    let hidden = format!("mount -t tmpfs none {}", shell_words::quote(checkout.to_str().unwrap()));
    for device in
        ["soft", "soft-transitional", "connectx-model", "connectx-model-vf", "connectx-model-ib"]
    {
        let pair = format!(
            "usr/bin/hermit-perftest pair --accel tcg --device {device} ib_write_lat -n 20"
        );
        let script =
            shell_words::join(["unshare", "-Urm", "sh", "-ec", &format!("{hidden}; {pair}")]);
        assert_has(&output(&bench, &script), &["t_typical"]);
    }
    // The how-to's commands.
    output(&bench, "cp usr/share/doc/*/c-latency/* .");
    let commands = r#"PATH=$PWD/usr/bin:$PATH XDG_CACHE_HOME=$PWD/empty; export XDG_CACHE_HOME
        make CC="hermit-perftest cc"; hermit-perftest pair --accel tcg --app latency"#;
    let script =
        shell_words::join(["unshare", "-Urmn", "sh", "-ec", &format!("{hidden}; {commands}")]);
    assert_has(&output(&bench, &script), &["median "]);
    for (script, words) in [
        ("PATH=usr/libexec/hermit-perftest/bin ib_send_bw --help", "ib_send_bw [FLAGS]"),
        ("zcat usr/share/man/man1/hermit-perftest-smoke.1.gz", r"\-\-junit"),
        ("zcat usr/share/man/man1/hermit-perftest-native.1.gz", r"\-\-post_list"),
        ("! grep -r '^qemu/run' usr/share/doc && cat usr/share/doc/*/docs/tutorial.md", "hermit-perftest pair"),
        (
            ". usr/share/bash-completion/completions/hermit-perftest
             COMP_WORDS=(hermit-perftest pair --linux-g) COMP_CWORD=2
             $(complete -p hermit-perftest | grep -o '_hermit[a-z_-]*') hermit-perftest --linux-g pair
             echo $COMPREPLY",
            "--linux-guest",
        ),
    ] {
        assert_has(&output(&bench, script), &[words]);
    }
}
