# Sourced by the other scripts. It installs only what is missing, on Debian or Ubuntu.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Each argument is a package, or `a|b` for the first of them that the distribution has.
install_packages() {
    local alternatives package missing=() selected_packages=() sudo_prefix=()
    for alternatives in "$@"; do
        # shellcheck disable=SC2086
        [[ $(dpkg-query -W -f '${db:Status-Abbrev}' ${alternatives//|/ } 2>/dev/null) == *ii* ]] || missing+=("$alternatives")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo_prefix=(sudo)
    "${sudo_prefix[@]}" apt-get update -q
    for alternatives in "${missing[@]}"; do
        for package in ${alternatives//|/ }; do
            [[ $(LC_ALL=C apt-cache policy "$package") =~ Candidate:\ [0-9] ]] && break
        done
        selected_packages+=("$package")
    done
    "${sudo_prefix[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends "${selected_packages[@]}"
}

# Install the pip requirement $1 into .venv in editable mode, and prepend .venv/bin to PATH.
set_up_virtualenv() {
    local stamp_file
    stamp_file=".venv/installed-$(cat pyproject.toml - <<<"$PWD $1" | cksum | tr ' ' -)"
    if [[ ! -e $stamp_file ]]; then
        python3 -m venv .venv
        # moderngl must be compiled for a Python that is newer than its wheels.
        .venv/bin/pip install -q --only-binary moderngl,glcontext -e "$1" || {
            install_packages g++ python3-dev libx11-dev
            .venv/bin/pip install -q -e "$1"
        }
        touch "$stamp_file"
    fi
    PATH=$PWD/.venv/bin:$PATH
    # Precompile the bytecode. Otherwise, with PYTHONDONTWRITEBYTECODE set, every worker recompiles the sources.
    python -m compileall -q conformance references reports runners tests/planting
}

install_packages python3-venv libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri
