//! `run --vfio` on a host that is only a folder. No test touches a device of the real one.

pub mod fake_host;
pub mod namespace;
mod nested;
pub mod restoring;

use std::fs;
use std::os::unix::process::CommandExt;

use hermit_perftest::host::sysfs::Function;
use rustix::process::{Pid, Signal, kill_process_group};

use self::fake_host::{CARD, FakeHost};
use crate::comparison::assert_has;
use crate::launcher::{Bench, Running};

const BIND: &str = "run --vfio 3b:00.0 --bind --pin none selftest";
const SECOND_PORT: &str = "0000:3b:00.1";

#[track_caller]
fn assert_refused(host: &FakeHost, line: &str, words: &[&str]) {
    let outcome = host.run(line);
    let has_words = words.iter().all(|words| outcome.remarks.contains(words));
    assert!(outcome.status == 1 && has_words, "no {words:?} in {outcome:#?}");
    assert!(host.is_untouched(CARD) && !host.bench.folder().join("arguments").exists());
}

#[test]
fn each_obstacle_is_named_with_its_fix_and_nothing_is_changed() {
    type Spoil = fn(&FakeHost);
    let without_iommu: Spoil = |host| {
        host.remove("sys/class/iommu");
        host.remove(&format!("sys/bus/pci/devices/{CARD}/iommu_group"));
    };
    let host = FakeHost::new();
    assert_refused(&host, "run --vfio 3b:00.0 selftest", &["bound to mlx5_core", "add --bind"]);
    assert_refused(&host, "run --vfio 3c:00.0 --bind selftest", &["no PCI function 0000:3c:00.0"]);
    assert_refused(&host, "run --vfio 3a:00.0 --bind selftest", &["8086:2030", "drives only"]);
    without_iommu(&host);
    assert_refused(&host, BIND, &["the IOMMU is off", "firmware's set-up"]);
    host.write("sys/firmware/acpi/tables/DMAR", "");
    host.remove("sys/bus/pci/drivers/vfio-pci");
    assert_refused(&host, BIND, &["intel_iommu=on", "modprobe vfio-pci"]);
    drop(host);

    let cases: [(Spoil, &[&str]); 4] = [
        (|host| host.write("sys/kernel/iommu_groups/40/name", "vfio-noiommu"), &["IOMMU"]),
        (
            |host| host.add_function("0000:3b:01.0", "144d:a808:010802", "nvme", 40),
            &["group 40 with 0000:3b:01.0, which is bound to nvme", "ACS"],
        ),
        (
            |host| host.add_function(SECOND_PORT, "15b3:1017:020000", "mlx5_core", 40),
            &["pass it too with `--vfio 0000:3b:00.1`"],
        ),
        (
            |host| host.write("proc/self/limits", "Max locked memory  8388608  8388608  bytes"),
            &["locks 336 MiB", "limit is 8;", "prlimit"],
        ),
    ];
    for (spoil, words) in cases {
        let host = FakeHost::new();
        spoil(&host);
        assert_refused(&host, BIND, words);
    }
}

#[test]
fn what_only_looks_like_an_obstacle_is_none() {
    let host = FakeHost::new();
    host.shell("ip link set dev ens1 up; ip route add 0.0.0.0/1 dev ens1");
    host.add_function("0000:3b:02.0", "144d:a808:010802", "pci-stub", 40);
    host.add_function(SECOND_PORT, "15b3:1017:020000", "mlx5_core", 40);
    host.write("proc/self/limits", "Max locked memory  8388608  8388608  bytes");
    host.write("proc/self/status", "CapEff:\t0000000000004000\n");
    let outcome =
        host.run("run --vfio 3b:00.0 --vfio 3b:00.1 --bind --pin none --trace-hca selftest");
    assert_eq!((outcome.status, &*outcome.output), (0, "bound to vfio-pci\n"), "{outcome:#?}");
    let arguments = host.bench.read("arguments");
    for words in ["3b:00.0,bus=port0", "3b:00.1,bus=port1", "-m 576M", "--trace-hca"] {
        assert!(arguments.contains(words), "no {words:?} in {arguments}");
    }
    assert!(host.is_untouched(CARD) && host.is_untouched(SECOND_PORT));
}

#[test]
fn a_card_goes_by_its_names_and_keeps_the_hosts_mtu_and_qos() {
    let host = FakeHost::new();
    host.set(CARD, "infiniband/mlx5_3/node_type", "1: CA");
    host.shell("ip link set dev ens1 mtu 4200");
    host.answer(
        "dcb pfc show dev ens1",
        "pfc-cap 8 macsec-bypass off delay 7 \nprio-pfc 0:off 2:off 3:on \n",
    );
    host.answer("dcb -N app show dev ens1 dscp-prio", "dscp-prio 0:0 26:3 46:6 \n");
    let command =
        |options: &str| host.run(&format!("run --bind --dry-run {options} selftest")).output;
    for name in ["ens1", "mlx5_3"] {
        let kept = "--eth-mtu 4200 --trust dscp --pfc 3 --dscp-prio 46:6";
        assert_has(&command(&format!("--vfio {name}")), &[CARD, kept]);
    }
    assert_has(
        &command("--vfio ens1 --eth-mtu 1500 --trust pcp"),
        &["--eth-mtu 1500 --trust pcp --pfc 3 --idle"],
    );
    assert_refused(&host, "run --vfio ens9 selftest", &["no card of this host has", "`doctor`"]);
}

#[test]
fn a_function_that_vfio_has_already_stays_there() {
    let host = FakeHost::new();
    host.link(CARD, "driver", "sys/bus/pci/drivers/vfio-pci");
    for line in [BIND, "run --vfio 3b:00.0 --pin none selftest"] {
        assert_eq!(host.run(line).output, "bound to vfio-pci\n");
    }
    host.remove("dev/vfio/40");
    let outcome = host.run(BIND);
    assert!(outcome.status == 1 && outcome.remarks.contains("dev/vfio/40"), "{outcome:#?}");
}

#[test]
fn the_old_driver_is_back_after_every_kind_of_end() {
    let host = FakeHost::new();
    for (then, status) in [("exit 65", 0), ("exit 67", 1), ("echo no device >&2; exit 1", 1)] {
        host.write("then", then);
        let outcome = host.run(BIND);
        assert_eq!((outcome.status, &*outcome.output), (status, "bound to vfio-pci\n"));
        assert!(host.is_untouched(CARD), "{then}");
    }

    host.write("then", "exec sleep 1000");
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL] {
        let mut command = host.command(BIND);
        command.process_group(0);
        let launcher = Running::start(command).wait_for("bound to vfio-pci");
        if signal == Signal::KILL {
            let second = host.run(BIND);
            assert!(second.remarks.contains("another run has") && !host.is_untouched(CARD));
        }
        kill_process_group(Pid::from_raw(launcher.id() as i32).unwrap(), signal).unwrap();
        assert_eq!(launcher.finish().status, 128);
        host.wait_until_untouched(CARD);
    }

    host.remove("sys/bus/pci/drivers/vfio-pci/bind");
    assert!(host.run(BIND).remarks.contains("cannot bind") && host.is_untouched(CARD));
}

#[test]
fn a_driver_that_does_not_come_back_fails_the_run() {
    let host = FakeHost::new();
    host.remove("sys/bus/pci/drivers/mlx5_core/bind");
    let outcome = host.run(BIND);
    assert!(outcome.status == 1 && outcome.remarks.contains("is not back"), "{outcome:#?}");
}

#[test]
fn a_dry_run_prints_the_command_with_huge_pages_and_cores_near_the_card() {
    let host = FakeHost::new();
    let dry_run = |options: &str| {
        let outcome =
            host.run(&format!("run --vfio 3b:00.0 --dry-run {options} ib_write_bw -s 1K"));
        assert!(outcome.status == 0 && host.is_untouched(CARD), "{outcome:#?}");
        outcome.output + &outcome.remarks
    };
    let spare = |kib: u32, count: &str| {
        for place in ["kernel/mm", "devices/system/node/node0"] {
            host.write(&format!("sys/{place}/hugepages/hugepages-{kib}kB/free_hugepages"), count);
        }
    };
    let assert_has = |text: String, wanted: &[&str]| assert_has(&text, wanted);

    let plain = ["memory-backend-ram,id=ram,size=320M,host-nodes=0", "ib_write_bw -s 1K'"];
    assert_has(dry_run("--cpus 2"), &[plain[0], plain[1], "host's 5,4", "add --bind"]);
    assert_has(dry_run("--cpus 3"), &["not pinned"]);
    spare(2048, "159");
    assert_has(dry_run(""), &plain);
    spare(1 << 20, "1");
    assert_has(dry_run(""), &["hugetlbsize=1024M,id=ram,size=1024M", "-m 1024M"]);
    assert_has(dry_run("--memory 320"), &plain);
    spare(2048, "160");
    assert_has(dry_run(""), &["hugetlbsize=2M,id=ram,size=320M"]);
    host.write("sys/kernel/mm/hugepages/hugepages-2048kB/resv_hugepages", "1");
    assert_has(dry_run("--memory 320"), &plain);
    assert!(!host.bench.folder().join("arguments").exists());
}

#[test]
fn wrong_usage_is_status_2() {
    let host = FakeHost::new();
    for (options, words) in [
        ("--vfio ../3b:00.0", "expected a PCI address"),
        ("--vfio 3b:00.0 --vfio 0000:3B:00.0", "each once"),
        ("--vfio 3b:00.0 --memory 64", "raise --memory to 320"),
        ("--vfio 3b:00.0 --device soft", "cannot be used with"),
        ("--vfio 3b:00.0 --pin 8", "out of this host's 0-7"),
        ("--vfio 3b:00.0 --pin 1,1 --cpus 2", "a different CPU for each"),
        ("--vfio 3b:00.0 --pin 3-1", "expected host CPUs"),
        ("--bind", "--vfio"),
    ] {
        let outcome = host.run(&format!("run {options} selftest"));
        assert!(outcome.status == 2 && outcome.remarks.contains(words), "{outcome:#?}");
    }
    for wrong in ["3b:20.0", "3b:00.8", "3b:00", "+3b:00.0", "0:0:3b:00.0", "3b:00.0,x=y"] {
        assert!(wrong.parse::<Function>().is_err(), "{wrong}");
    }
}

#[test]
fn doctor_lists_the_hcas_and_their_vfs() {
    let host = FakeHost::new();
    host.shell("ip link set dev ens1 up; ip route add default dev ens1");
    host.set(CARD, "sriov_totalvfs", "8");
    host.set(CARD, "sriov_numvfs", "1");
    host.set(CARD, "infiniband/mlx5_0/node_type", "1: CA");
    host.add_function("0000:3b:00.2", "15b3:1018:020000", "vfio-pci", 41);
    host.link("0000:3b:00.2", "physfn", &format!("sys/bus/pci/devices/{CARD}"));
    let report = host.run("doctor").output;
    for line in [
        "ok       IOMMU         on",
        "0000:3b:00.0 ConnectX-5, 1 of 8 VFs, mlx5_core, mlx5_0, ens1, NUMA node 0, IOMMU group 40, carries a default route",
        "0000:3b:00.2 ConnectX-5 VF, on 0000:3b:00.0, vfio-pci, NUMA node 0, IOMMU group 41",
    ] {
        assert!(report.contains(line), "no {line:?} in\n{report}");
    }
}

#[test]
fn pin_places_the_real_qemus_virtual_cpu() {
    let bench = Bench::new();
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpu = (0..rustix::thread::CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).unwrap();
    let line = format!("run --pin {cpu} --net listen:link ib_write_lat");
    let launcher = bench.start(&line).wait_for("Waiting for client");
    let qemu = crate::commands::children(launcher.id());
    let threads = fs::read_dir(format!("/proc/{}/task", qemu.trim())).unwrap();
    let mut statuses =
        threads.flatten().flat_map(|thread| fs::read_to_string(thread.path().join("status")));
    let vcpu = statuses.find(|status| status.contains("/TCG")).unwrap();
    assert!(vcpu.contains(&format!("Cpus_allowed_list:\t{cpu}\n")), "{vcpu}");
}

#[test]
fn a_hybrid_cpus_efficiency_cores_are_not_chosen() {
    let host = FakeHost::new();
    host.set(CARD, "numa_node", "-1");
    let chosen = || host.run("run --vfio 3b:00.0 --dry-run --cpus 2 selftest").remarks;
    assert!(chosen().contains("to the host's 7,6\n"), "{}", chosen());
    host.write("sys/devices/cpu_core/cpus", "0-1,4-5");
    assert!(chosen().contains("to the host's 5,4\n"), "{}", chosen());
}
