# shellcheck shell=bash
# What the scripts in this folder share.

# The tests of the recorder, as arguments for `cargo test`.
# shellcheck disable=SC2034
RECORDER_TESTS=(-p steptrace --lib --test recorder --test faults)

# Takes pairs of COMMAND:PACKAGE or /PATH:PACKAGE, and installs the Debian packages that are missing.
install_missing() {
    local pair packages=()
    for pair in "$@"; do
        command -v "${pair%:*}" >/dev/null || [[ $pair == /* && -e ${pair%:*} ]] || packages+=("${pair#*:}")
    done
    ((${#packages[@]})) || return 0
    if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
        echo "please install: ${packages[*]}" >&2
        return 1
    fi
    apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${packages[@]}"
}

# Installs NVIDIA's NVTX from PyPI in target/nvtx: the headers of CUDA 12 and 13, and the Python package.
install_nvtx() {
    [[ -d target/nvtx/nvtx ]] ||
        python3 -m pip install --quiet --no-deps --target target/nvtx 'nvidia-nvtx-cu12==12.*' 'nvidia-nvtx==13.*' 'nvtx==0.2.*'
}
