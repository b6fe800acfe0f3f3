# shellcheck shell=bash
# Sourced by the scripts that set up a Debian or Ubuntu machine.

# Installs those of the named packages that are missing, and says so.
need() {
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian or Ubuntu. Assuming that the equivalents are installed of: $*"
        return
    fi
    local package missing=() as_root=()
    for package; do
        dpkg-query -Wf '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    echo "Installing missing packages: ${missing[*]}"
    ((EUID == 0)) || as_root=(sudo)
    # Scripts that run side by side take turns, since `apt-get update` does not wait for its lock.
    local apt=("${as_root[@]}" flock /var/lib/apt env DEBIAN_FRONTEND=noninteractive
        apt-get -qq -o DPkg::Lock::Timeout=300)
    "${apt[@]}" update
    "${apt[@]}" install --no-install-recommends "${missing[@]}" >/dev/null
}

# What it takes to build the library.
# shellcheck disable=SC2034
essentials=(gcc libc6-dev make cmake libsleef-dev)
