# Set-up that the scripts share. Each step does nothing once it has been done. Sourcing this moves to the project's root.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# Outside the checkout, so that its gigabytes serve every clone.
TEST_ENVIRONMENT=${XDG_CACHE_HOME:-$HOME/.cache}/tensorkeep/env

# Ninja's default is two more than the processors, which only adds contention.
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

heading() {
  printf '\n== %s\n' "$*"
}

# stage TITLE COMMAND...: runs one step of the checks, and says how long it took.
stage() {
  local start=$SECONDS
  heading "$1"
  "${@:2}"
  printf -- '-- %s: %d s\n' "$1" $((SECONDS - start))
}

install_debian_packages() {
  local package missing=() as_root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  heading "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

set_up_build() {
  install_debian_packages g++ cmake ninja-build ccache libarchive-dev libcli11-dev libflatbuffers-dev libfmt-dev \
    libisal-dev libminizip-dev libprotozero-dev libre2-dev libsnappy-dev libssl-dev libxxhash-dev nlohmann-json3-dev \
    zlib1g-dev
}

# Leaves the environment's programs first on the PATH.
set_up_tests() {
  set_up_build
  install_debian_packages ca-certificates chromium libgmock-dev libgtest-dev libopenmpi-dev librapidcheck-dev mold \
    openmpi-bin python3-dev python3-venv time
  local kind=venv
  if command -v micromamba >/dev/null; then
    kind=conda
  else
    echo "micromamba is not installed, so the tests that need PyTorch or an S3 server from conda-forge will be skipped."
  fi
  local stamp="$TEST_ENVIRONMENT/.tensorkeep-stamp" wanted
  wanted="$kind $(sha256sum <tests/requirements.txt)"
  if [[ $(cat "$stamp" 2>/dev/null) != "$wanted" ]]; then
    heading "Setting up Python in $TEST_ENVIRONMENT"
    if [[ $kind == conda && ! -d $TEST_ENVIRONMENT/lib/python3.12/site-packages/torchvision ]]; then
      rm -rf "$TEST_ENVIRONMENT"
      micromamba create -y -q -p "$TEST_ENVIRONMENT" -c conda-forge python=3.12 pip pytorch-cpu seaweedfs \
        "torchvision=*=cpu*"
    elif [[ ! -x $TEST_ENVIRONMENT/bin/pip ]]; then
      /usr/bin/python3 -m venv "$TEST_ENVIRONMENT"
    fi
    "$TEST_ENVIRONMENT/bin/python" -m pip install -q -r tests/requirements.txt
    # On its own it would bring the full TensorFlow, over the one for CPUs.
    "$TEST_ENVIRONMENT/bin/python" -m pip install -q --no-deps "tf-keras==2.22.*"
    # Only beside conda's PyTorch, since pip would bring one for GPUs.
    if [[ $kind == conda ]]; then
      "$TEST_ENVIRONMENT/bin/python" -m pip install -q "lightning==2.6.*"
    fi
    echo "$wanted" >"$stamp"
  fi
  export PATH="$TEST_ENVIRONMENT/bin:$PATH"
}

configure() {
  cmake --preset "$1" --log-level=WARNING --no-warn-unused-cli -DPython_EXECUTABLE="$TEST_ENVIRONMENT/bin/python" >/dev/null
}

# build PRESET TARGET...
build() {
  configure "$1"
  stage "Building the preset $1" cmake --build "build/$1" --target "${@:2}"
}
