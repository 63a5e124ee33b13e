//! `fabric` under Debian's own Slurm. Its four nodes are the fake hosts of `compare --hosts`.

use std::fs;
use std::os::unix::net::UnixListener;

use hermit_perftest::host::apt;
use hermit_perftest::link::Wiring;
use hermit_perftest_switch::{Protocol, Switch};

use crate::comparison::{assert_has, stored};
use crate::debian::{own_release, write_script};
use crate::hosts::{assert_restored, hosts};
use crate::launcher::Bench;
use crate::passthrough::fake_host::FakeHost;

/// The guests' cards meet at the switch.
fn nodes(bench: &Bench) -> ([FakeHost; 4], Switch) {
    let (switch, socket) = (Wiring::default().switch().unwrap(), bench.folder().join("link"));
    switch.accept_from(UnixListener::bind(&socket).unwrap(), Protocol::Frames);
    let networks = [1, 2, 3, 4].map(|host| {
        format!("ip link set dev ens1 up; ip address add 198.51.100.{host}/24 dev ens1")
    });
    let hosts = hosts(bench, networks.each_ref().map(String::as_str));
    for (host, name) in hosts.iter().zip('a'..) {
        host.write(
            "netdev",
            &format!("stream,id=link,server=off,addr.type=unix,addr.path={}", socket.display()),
        );
        write_script(&host.bench.folder().join("step/sh"), include_str!("sh"));
        fs::write(
            bench.folder().join(format!("root-{name}")),
            host.bench.folder().to_str().unwrap(),
        )
        .unwrap();
    }
    write_script(&bench.folder().join("prolog"), include_str!("prolog"));
    write_script(&bench.folder().join("cluster"), include_str!("cluster"));
    (hosts, switch)
}

/// Runs `script` where Slurm is up. `job` is a batch script with these arguments of `fabric`.
fn with_slurm(bench: &Bench, arguments: &str, script: &str) -> String {
    let tree = apt::unpacked(
        "slurm",
        &[&own_release()],
        &["slurmctld", "slurmd", "slurm-client", "munge"],
    )
    .unwrap();
    let job = format!(
        "#!/bin/sh\n#SBATCH --nodes=4 --exclusive --no-kill --output=job.out\nhermit-perftest fabric --accel tcg {arguments} &\n\
         echo $! >launcher; wait $! || sleep 15\n"
    );
    fs::write(bench.folder().join("job"), job).unwrap();
    bench.shell(&shell_words::join([
        "exec",
        "unshare",
        "-Urmnu",
        "./cluster",
        tree.to_str().unwrap(),
        script,
    ]))
}

const OPTIONS: &str = "--vfio 3b:00.0 --margin 900 --json rack.json --html rack.html";

#[test]
#[ignore = "slow: it starts Slurm and four guests"]
fn a_batch_job_measures_its_allocation_on_both_systems() {
    let bench = Bench::new();
    let (hosts, _switch) = nodes(&bench);
    let output = with_slurm(
        &bench,
        &format!("{OPTIONS} --idle halt ib_write_lat -n 20"),
        "sbatch --wait job; cat job.out",
    );

    assert_has(
        &output,
        &[
            "On Hermit no node or link",
            "On Linux no node or link",
            "Hermit against Linux, over 6 pairs",
            "4 d ",
        ],
    );
    assert_eq!(stored(&bench, "rack.json")["nodes"], serde_json::json!(["a", "b", "c", "d"]));
    assert_has(&bench.read("rack.html"), &["RDMA among 4 nodes"]);
    assert_restored(&hosts);
    hosts.iter().for_each(|host| assert_eq!(host.bench.read("drivers"), "vfio-pci\n"));
}

/// Runs `ending` after the first round of a test of so many seconds.
fn no_guest_stays_and_every_host_gets_its_card_back(seconds: u32, ending: &str) -> String {
    let bench = Bench::new();
    let (hosts, _switch) = nodes(&bench);
    // A real card takes a while to change its driver.
    hosts.iter().for_each(|host| {
        host.write("make-interface", &format!("sleep 2\n{}", host.bench.read("make-interface")))
    });
    // Only these guests have the folder's name on their command lines.
    let script = format!(
        r#"guests() {{ grep -las "addr.path=$PWD/[l]ink" /proc/[0-9]*/cmdline | wc -l; }}
        job=$(sbatch --parsable job)
        until [ -e rack.json ] || [ -z "$(squeue --noheader)" ]; do sleep 0.2; done
        echo "before: $(guests)"
        {ending}
        while [ -n "$(squeue --noheader)" ]; do sleep 0.2; done
        echo "after: $(guests)"; cat job.out"#
    );
    let arguments = format!("{OPTIONS} --systems hermit --idle halt ib_write_bw -D {seconds}");
    let output = with_slurm(&bench, &arguments, &script);
    assert_has(&output, &["before: 4\n", "after: 0\n"]);
    assert_restored(&hosts);
    let json = stored(&bench, "rack.json");
    assert!(
        json["error"] == "it was interrupted"
            && json["rounds"][0]["cells"][1]["values"][0].is_f64(),
        "{json}"
    );
    output
}

#[test]
#[ignore = "slow: it starts Slurm and four guests"]
fn scancel_leaves_nothing_behind() {
    no_guest_stays_and_every_host_gets_its_card_back(4, "scancel $job");
}

#[test]
#[ignore = "slow: it starts Slurm and four guests"]
fn a_killed_launcher_leaves_nothing_behind() {
    no_guest_stays_and_every_host_gets_its_card_back(4, r#"kill -KILL "$(cat launcher)""#);
}

#[test]
#[ignore = "slow: the shortest time limit is a minute"]
fn a_time_limit_leaves_nothing_behind() {
    let output = no_guest_stays_and_every_host_gets_its_card_back(
        35,
        "scontrol update JobId=$job TimeLimit=1",
    );
    assert_has(&output, &["TIME LIMIT"]);
}
