//! rdma-core's examples and perftest, built from Debian 13's unchanged sources.

use std::fs;

use hermit_perftest::host::apt;
use hermit_perftest::linux::NATIVE_PATH;
use hermit_perftest::spec::{Card, Role};
use hermit_perftest_sim::programs::table_rows;

use crate::comparison::assert_has;
use crate::debian;
use crate::launcher::Bench;
use crate::linux_peer::LinuxPeer;

/// Hermit's card, and the option for it. Linux has the same one.
const CARDS: [(Card, &str); 2] = [(Card::Soft, "soft"), (Card::ConnectxModel, "connectx-model")];

/// Its own build would also build its libibverbs, so CMake makes only the private headers.
fn build_rdma_core(bench: &Bench) {
    bench.shell(&format!(
        r#"source='{}'
        cmake -S "$source" -B build -DENABLE_RESOLVE_NEIGH=0 -DNO_MAN_PAGES=1 -DNO_PYVERBS=1 -DENABLE_VALGRIND=0
        make -C build kern-abi
        build() {{ hermit-perftest cc -O2 -idirafter build/include -o "$@" -libverbs -lrdmacm -lpthread; }}
        verbs=$source/libibverbs/examples cm=$source/librdmacm/examples
        build ibv_devinfo "$verbs/devinfo.c"
        for kind in rc ud srq; do build ibv_${{kind}}_pingpong "$verbs"/{{${{kind}}_,}}pingpong.c; done
        for name in rping rdma_server rdma_client mckey cmtime; do build $name "$cm"/{{$name,common}}.c; done"#,
        debian::source("rdma-core").display()
    ));
}

fn build_perftest(bench: &Bench) {
    bench.shell(&format!(
        r#"cp -r '{}' source && cd source
        ./autogen.sh && ./configure CC="hermit-perftest cc" && make -j2
        cp ib_* .."#,
        debian::source("perftest").display()
    ));
}

/// An archive of Debian 13's own binaries with their libraries, which the guest gets in our program's place.
fn binaries(bench: &Bench) -> Vec<u8> {
    let packages = ["ibverbs-providers", "ibverbs-utils", "perftest", "rdmacm-utils"];
    bench.shell(&format!(
        r#"here=$PWD; cd '{}'
        tar -cf "$here/all.tar" etc/libibverbs.d/{{mlx5,rxe}}.driver usr/bin/{{ib_*,ibv_*,rping,rdma_*,mckey,cmtime}} usr/lib64 \
            usr/lib/x86_64-linux-gnu/{{ld-linux*,lib{{c,m,z,cap,gcc_s,pci,resolv,udev}}.so.*,lib{{efa,hns,ib,mlx5,nl,rdmacm}}*}}"#,
apt::unpacked("programs", &["trixie"], &packages).unwrap().display()
));
    fs::read(bench.folder().join("all.tar")).unwrap()
}

/// Boots Linux on each card, and gives `test` a peer whose folder has what `build` has made.
fn on_each_card(build: fn(&Bench), test: fn(&mut LinuxPeer)) {
    let built = Bench::new();
    build(&built);
    let (binaries, built) = (binaries(&built), built.into_folder());
    for (card, device) in CARDS {
        let mut peer = LinuxPeer::boot_on(card, 1500, &binaries);
        peer.shell(&format!(
            "mkdir /13 && cd /13 && tar -xf {NATIVE_PATH} && ln -s usr/lib64 usr/lib . &&
            for folder in dev proc sys; do mkdir $folder && mount --rbind /$folder $folder; done"
        ));
        peer.linux_prefix = "chroot /13";
        peer.hermit_options += &format!(" --device {device}");
        peer.bench.shell(&format!("ln -s '{}'/* .", built.path().display()));
        test(&mut peer);
    }
}

/// Runs a server and a client, with Hermit in each role. Each line starts with its program, and has
/// `SERVER` for the server's address. Returns what both printed, in each run.
fn both_ways(peer: &mut LinuxPeer, server: &str, client: &str) -> [String; 2] {
    Role::BOTH.map(|hermits_role| {
        let (hermit, linux) = peer.pass_app(hermits_role, server, client);
        format!("{}{}\n{}", hermit.output, hermit.remarks, linux.output.join("\n"))
    })
}

#[test]
#[ignore = "slow: it builds rdma-core's examples and boots Linux twice"]
fn rdma_cores_examples_pass_against_their_debian_binaries() {
    on_each_card(build_rdma_core, |peer| {
        let ours = peer.bench.succeed(&peer.hermit_line("--app ibv_devinfo -- -v")).output;
        let theirs = peer.shell("chroot /13 ibv_devinfo -v");
        let state = [
            "PORT_ACTIVE (4)",
            "link_layer:\t\tEthernet",
            "active_mtu:\t\t1024 (3)",
            "RoCE v2",
            "::ffff:192.0.2.",
        ];
        assert_has(&ours, &state);
        assert_has(&theirs, &state);
        for kind in ["rc -c", "rc -c -e", "rc -c -N", "ud -c -s 1000", "srq -c -q 4"] {
            let (kind, flags) = kind.split_once(' ').unwrap();
            let line = format!("ibv_{kind}_pingpong -g 1 -n 50 {flags}");
            for output in both_ways(peer, &line, &format!("{line} SERVER")) {
                assert_eq!(output.matches("50 iters in").count(), 2, "{output}");
                assert!(!output.contains("invalid data"), "{output}");
            }
        }
        for output in
            both_ways(peer, "rping -s -v -V -C 3 -a SERVER", "rping -c -v -V -C 3 -a SERVER")
        {
            assert_eq!(output.matches("ping data: rdma-ping-").count(), 6, "{output}");
        }
        for output in both_ways(peer, "rdma_server", "rdma_client -s SERVER") {
            assert_has(&output, &["rdma_server: end 0", "rdma_client: end 0"]);
        }
        let group = "mckey -m 239.1.2.3 -C 5 -b OWN";
        for output in both_ways(peer, group, &format!("{group} -s")) {
            assert_eq!(output.matches("return status 0").count(), 2, "{output}");
        }
        for output in both_ways(peer, "cmtime -c 10", "cmtime -c 10 -s SERVER") {
            assert_has(&output, &["full connect", "disconnect"]);
        }
    });
}

#[test]
#[ignore = "slow: it builds perftest and boots Linux twice"]
fn perftest_passes_against_stock_linux() {
    on_each_card(build_perftest, |peer| {
        for line in [
            "ib_write_lat -n 50",
            "ib_write_bw -n 50",
            "ib_send_bw -D 4",
            "ib_read_bw -n 50 -o 16 -R",
        ] {
            let line = format!("{line} -F");
            for output in both_ways(peer, &line, &format!("{line} SERVER")) {
                assert!(
                    table_rows(&output).iter().any(|row| row[1] > 0.0 && row[3] > 0.0),
                    "{output}"
                );
            }
        }
    });
}

#[test]
#[ignore = "slow: it builds perftest and boots Linux twice"]
fn compare_shows_perftests_own_source_on_both_systems() {
    let bench = Bench::new();
    build_perftest(&bench);
    let outcome = bench.succeed("compare --runs 2 --json c.json --app ib_write_lat -- -F -n 200");
    assert_has(&outcome.output, &["Hermit, app beside Linux, app", "write 2 B median latency"]);
    assert_eq!(bench.succeed("report c.json").output.lines().next(), outcome.output.lines().next());
}
