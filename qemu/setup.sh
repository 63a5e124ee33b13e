# shellcheck shell=bash
# What qemu/run and tests/run do to a fresh machine. Source it from the checkout's root.
# Everything that it says goes to standard error.

say() { printf '%s\n' "$*" >&2; }

fail() {
    say "error: $*"
    exit 1
}

has() { command -v "$1" >/dev/null; }
has_apt() { has apt-get && has dpkg-deb; }

# Whether one of these is there. They have | between them, and each is a program or a file's full path.
is_present() {
    local choice choices
    IFS='|' read -ra choices <<<"$1"
    for choice in "${choices[@]}"; do
        if PATH=$PATH:/usr/sbin:/sbin has "$choice" || [[ $choice == /* && -e $choice ]]; then
            return 0
        fi
    done
    return 1
}

# Whether sudo lets this user in. It asks for a password only at a terminal.
may_sudo() { has sudo && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }; }

# Each argument is "PROGRAM APT_PACKAGE DNF_PACKAGE WHY...". Installs the packages whose programs are
# missing. If it cannot, it says what to install and returns 1.
install_missing() {
    local need program for_apt for_dnf why packages=() install=() as_root=()
    for need in "$@"; do
        read -r program for_apt for_dnf why <<<"$need"
        is_present "$program" && continue
        say "Missing: ${program%%|*} ($for_apt for apt, $for_dnf for dnf), $why."
        if has_apt; then packages+=("$for_apt"); else packages+=("$for_dnf"); fi
    done
    ((${#packages[@]})) || return 0

    if has_apt; then
        install=(apt-get install -q --yes --no-install-recommends)
    elif has dnf; then
        install=(dnf install --assumeyes --setopt=install_weak_deps=False)
    else
        say "This system has neither apt nor dnf, so install them with its own package manager."
        return 1
    fi
    if ((EUID != 0)); then
        if ! may_sudo; then
            say "Installing them takes root: ${install[*]:0:2} ${packages[*]}"
            return 1
        fi
        as_root=(sudo)
    fi
    say "Installing them: ${as_root[*]:+sudo }${install[*]:0:2} ${packages[*]}"
    if has_apt; then
        "${as_root[@]}" apt-get update -q >&2 || say "apt-get update failed; trying with the lists that there are."
    fi
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive "${install[@]}" "${packages[@]}" >&2
}

need_programs() { install_missing "$@" || fail "install what is missing above, then run this again"; }

# The toolchain that rust-toolchain.toml names, and the source of its standard library.
need_rust() {
    local version library=lib/rustlib/src/rust/library cached
    version=$(sed -n 's/^channel = "\(.*\)"/\1/p' rust-toolchain.toml)
    command -v cargo >/dev/null || PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
    command -v cargo >/dev/null || fail "Rust is missing; install rustup (see rustup.rs), then run this again"
    if ! rustc --version >/dev/null 2>&1; then
        say "Installing Rust $version, the one compiler that the Hermit kernel is patched for."
        rustup toolchain install "$version" --profile minimal --component rust-src,clippy,rustfmt >&2 ||
            fail "rustup could not install Rust $version"
    fi

    # The image builder looks in the same two places.
    cached=${XDG_CACHE_HOME:-$HOME/.cache}/hermit-perftest/rust-src-$version
    [[ -e $(rustc --print sysroot)/$library/Cargo.lock || -e $cached/$library/Cargo.lock ]] && return
    say "Missing: rust-src, from which the standard library is built for Hermit."
    if command -v rustup >/dev/null && rustup component add rust-src >/dev/null 2>&1; then
        say "Installed it with rustup."
    elif command -v micromamba >/dev/null; then
        say "rustup could not add it; fetching it from conda-forge into $cached."
        rm -rf "$cached"
        micromamba create --yes --quiet --no-deps --override-channels --channel conda-forge \
            --prefix "$cached" "rust-src=$version" >&2 || fail "micromamba could not fetch rust-src $version"
    else
        fail "\`rustup component add rust-src\` failed; run it to see why"
    fi
}

NEED_QEMU="qemu-system-x86_64|qemu-kvm|/usr/libexec/qemu-kvm qemu-system-x86 qemu-kvm-core which runs the guests"
NEED_CC="cc build-essential gcc with which Rust links"

set_up_to_build() {
    need_programs "$NEED_CC" "$@"
    need_rust
}

set_up_to_run() { set_up_to_build "$NEED_QEMU"; }

# With apt the launcher unpacks the guest's packages by itself. Elsewhere it takes what is installed,
# and says what is still missing.
set_up_for_linux_guest() {
    has_apt && return
    local rxe=(/lib/modules/*/kernel/drivers/infiniband/sw/rxe)
    install_missing \
        "ib_write_bw perftest perftest which the Linux guest runs" \
        "rdma iproute2 iproute with which it starts soft-RoCE" \
        "insmod kmod kmod with which it loads its modules" || true
    # Without the release, dnf could install a newer kernel and make the host boot that.
    install_missing "${rxe[0]} linux-modules-extra kernel-modules-extra-$(uname -r) which is soft-RoCE" || true
}

set_up_for_iso() {
    need_programs \
        "grub-mkrescue|grub2-mkrescue grub-common grub2-tools-extra which makes the ISO image" \
        "xorriso xorriso xorriso which writes its file system" \
        "mformat mtools mtools which writes its UEFI partition" \
        "/usr/lib/grub/i386-pc|/usr/share/grub2/i386-pc grub-pc-bin grub2-pc-modules which boots it under BIOS" \
        "/usr/lib/grub/x86_64-efi|/usr/share/grub2/x86_64-efi grub-efi-amd64-bin grub2-efi-x64-modules which boots it under UEFI"
}
