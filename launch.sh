#!/usr/bin/env bash
# ./launch.sh               set up, run a small parameterization sweep, and write its report
# ./launch.sh test [ARGS]   set up, run the tests; `test -m "not slow"` runs the quick ones
# ./launch.sh COMMAND ...   set up, run `yolojax COMMAND ...`
#
# It needs only Python 3, and installs only into .uv/ and .venv/ beside this file.
# uv finds the Python that .python-version names, or fetches it.
# YOLOJAX_BUILD=cpu, cuda or tpu overrides the choice of JAX's build.
# YOLOJAX_EXTRAS=tensorflow adds what preparing a stock set of TensorFlow Datasets needs, and notebook adds pandas and more.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
uv=$root/.uv/bin/uv
bin=$root/.venv/bin

detect_build() {
    if [[ $(nvidia-smi -L 2>/dev/null) == *GPU\ [0-9]* ]]; then # With `| grep -q`, a second GPU's line would break the pipe.
        echo cuda
    elif [[ $(sinfo --noheader --format=%G 2>/dev/null) == *gpu* ]]; then # A Slurm login node, whose jobs share this folder.
        echo cuda
    # A TPU chip is a Google PCI device that /dev offers as an accelerator.
    elif compgen -G '/dev/accel[0-9]*' >/dev/null || compgen -G '/dev/vfio/[0-9]*' >/dev/null &&
        grep -qs 0x1ae0 /sys/bus/pci/devices/*/vendor; then
        echo tpu
    else
        echo cpu
    fi
}

install_uv() (
    cd / # Beside .python-version, pyenv would have no python3 unless it has that one.
    local install=(-m pip install --quiet --disable-pip-version-check 'uv>=0.14,<0.15')
    # Debian and Ubuntu ship pip and venv apart, and a machine may have either.
    if python3 -m pip --version >/dev/null 2>&1; then
        PIP_ROOT_USER_ACTION=ignore python3 "${install[@]}" --upgrade --target "$root/.uv"
    else
        python3 -m venv "$root/.uv"
        "$root/.uv/bin/python" "${install[@]}"
    fi
)

set_up() {
    local build=${YOLOJAX_BUILD:-$(detect_build)}
    case $build in cpu | cuda | tpu) ;; *) echo "launch.sh: YOLOJAX_BUILD must be cpu, cuda or tpu." >&2 && return 2 ;; esac
    if [ ! -x "$uv" ]; then
        echo "Setting up yolojax, with the $build build of JAX."
        install_uv
    fi
    local sync=(sync --quiet --frozen --inexact --compile-bytecode --directory "$root")
    if [ "$build" = cuda ]; then extras+=" cuda"; fi
    for extra in $extras; do sync+=(--extra "$extra"); done
    UV_PROJECT_ENVIRONMENT=$root/.venv UV_PYTHON_INSTALL_DIR=$root/.uv/python "$uv" "${sync[@]}"
    if [ "$build" = tpu ]; then # The lock file leaves libtpu to the version of JAX that it pins.
        "$uv" pip install --quiet --python "$bin/python" \
            "jax[tpu]==$("$bin/python" -c 'from importlib.metadata import version; print(version("jax"))')"
    fi
}

extras=${YOLOJAX_EXTRAS:-}
case "$*" in
test | "test "*) extras+=" notebook onnx tensorflow" ;;
"export "*.onnx*) extras+=" onnx" ;;
esac

set_up >&2
if [ "${YOLOJAX_BUILD:-}" = cpu ]; then export JAX_PLATFORMS=${JAX_PLATFORMS:-cpu}; fi # Or an idle GPU would be an error.
if [ $# -eq 0 ]; then
    "$bin/yolojax" sweep demo --workdir=runs/demo
    exec "$bin/yolojax" report runs/demo
elif [ "$1" = test ]; then
    cd "$root"
    exec "$bin/python" -m pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder "${@:2}"
else
    exec "$bin/yolojax" "$@"
fi
