# What the builds for other systems share. Sourcing this also sources common.sh.
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

CACHE=$(dirname "$TEST_ENVIRONMENT")

# once FOLDER FUNCTION: has FUNCTION fill a fresh FOLDER, from within it, unless the same function already has.
once() {
  local wanted
  wanted=$(declare -f "$2" | sha256sum)
  [[ $(cat "$1/.tensorkeep-stamp" 2>/dev/null) != "$wanted" ]] || return 0
  heading "Setting up $1"
  rm -rf "$1"
  mkdir -p "$1"
  (cd "$1"; "$2")
  echo "$wanted" >"$1/.tensorkeep-stamp"
}

# quietly COMMAND...: shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || { echo "$output"; return 1; }
}

# fetch_from_debian ARCHITECTURE download|source PACKAGE...: fetches into the working folder, with lists of packages of
# its own, so that the system's apt stays as it is.
fetch_from_debian() {
  local state=$PWD/apt
  mkdir -p "$state/lists/partial" "$state/sources"
  sed 's/^Types:.*/Types: deb deb-src/' /etc/apt/sources.list.d/debian.sources >"$state/sources/debian.sources"
  local apt=(apt-get -qq -o APT::Architecture="$1" -o APT::Architectures="$1" -o APT::Sandbox::User="$(id -un)"
    -o Dir::State="$state" -o Dir::State::status=/dev/null -o Dir::Cache="$state"
    -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$state/sources")
  "${apt[@]}" update
  quietly "${apt[@]}" "${@:2}"
  rm -r "$state"
}

# unpack_debian_packages ARCHITECTURE PACKAGE...: the working folder stands for "/".
unpack_debian_packages() {
  local package
  fetch_from_debian "$1" download "${@:2}"
  for package in *.deb; do
    dpkg-deb -x "$package" .
  done
  rm ./*.deb
  # Without the links to shared libraries that are not here, the static ones are found.
  find . \( -lname '/*' -o -xtype l \) -delete
  find . -name '*.cmake' -exec sed -i "s|\"/usr|\"$PWD/usr|g" {} +
}

# The dependencies that are only headers, and those of which only a static library is used.
HEADER_AND_STATIC_PACKAGES=(libarchive-dev libcli11-dev libflatbuffers-dev libminizip-dev libprotozero-dev libssl-dev
  nlohmann-json3-dev zlib1g-dev)

ARM64_ROOT=$CACHE/arm64

unpack_arm64_libraries() {
  unpack_debian_packages arm64 "${HEADER_AND_STATIC_PACKAGES[@]}" libfmt-dev libfmt9 libgmock-dev libgtest-dev \
    libisal-dev libisal2 librapidcheck-dev libre2-dev libre2-9 libsnappy-dev libsnappy1v5 libxxhash-dev libxxhash0
  cp -r usr/include/aarch64-linux-gnu/. usr/include
}

# configure_for_arm64 NAME OPTION...: configures build/NAME to find libraries only among Debian's for arm64.
configure_for_arm64() {
  once "$ARM64_ROOT" unpack_arm64_libraries
  quietly cmake --preset command -B "build/$1" -DCMAKE_COMPILE_WARNING_AS_ERROR=ON \
    -DCMAKE_FIND_ROOT_PATH="$ARM64_ROOT" -DCMAKE_PREFIX_PATH=/usr -DCMAKE_LIBRARY_ARCHITECTURE=aarch64-linux-gnu \
    -DCMAKE_FIND_ROOT_PATH_MODE_{INCLUDE,LIBRARY,PACKAGE}=ONLY -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON "${@:2}"
}
