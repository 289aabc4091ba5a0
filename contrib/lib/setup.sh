# Installs what contrib/run and contrib/test need and the machine lacks. They source it from the
# project's root.
# shellcheck shell=bash

# An entry PACKAGE:COMMAND counts as installed if the command exists, wherever it came from.
build_packages=(g++:g++ cmake:cmake ninja-build:ninja libboost-dev libnuma-dev libfmt-dev
  libcli11-dev nlohmann-json3-dev libsodium-dev libfabric-dev pkgconf:pkg-config libpmix-dev
  libibverbs-dev ibverbs-providers)
test_packages=(libgtest-dev python3:python3 iproute2:ip nftables:nft openmpi-bin libopenmpi-dev
  hpcc:hpcc netpipe-openmpi valgrind libfabric-bin:fi_info clang:clang++ libucx-dev
  ucx-utils:ucx_perftest)
# For the stages other than the release tests.
check_packages=(libclang-rt-dev clang-format:clang-format clang-tidy:clang-tidy
  shellcheck:shellcheck mypy:mypy git:git dpkg-dev:dpkg-shlibdeps file:file abigail-tools:abidiff
  doxygen:doxygen python3-matplotlib libclang-dev llvm-dev ccache:ccache python3-dev python3-venv
  lld:ld.lld)

linters=$PWD/build/linters
export PATH=$PATH:/usr/sbin:/sbin:$linters/bin
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
# The wheel's build finds the release build's objects in ccache only if paths are relative. In
# depend mode, a miss costs no extra run of the preprocessor.
export CCACHE_BASEDIR=$PWD CCACHE_DEPEND=1

say() { echo "==> $*" >&2; }

has_command() { command -v "$1" >/dev/null; }

is_installed() {
  if [[ $1 == *:* ]]; then
    has_command "${1#*:}"
  else
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]
  fi
}

apt_offers() { has_command apt-cache && [[ -n $(apt-cache madison "$1" 2>/dev/null) ]]; }

apt_get() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@")
  if ((EUID == 0)); then
    "${command[@]}" >&2
  elif has_command sudo; then
    sudo "${command[@]}" >&2
  else
    say "Installing needs root, and there is no sudo: install those packages, then try again."
    return 1
  fi
}

install_missing() {
  local entry missing=() offered=()
  for entry in "$@"; do
    is_installed "$entry" || missing+=("${entry%%:*}")
  done
  ((${#missing[@]} > 0)) || return 0
  if ! has_command apt-get; then
    say "There is no apt here, so it is up to you to provide: ${missing[*]}"
    return 0
  fi
  say "Installing with apt: ${missing[*]}"
  apt_get update || say "Could not refresh apt's lists; trying with the old ones."
  for entry in "${missing[@]}"; do
    # Older releases ship libFuzzer with Clang itself.
    if [[ $entry != libclang-rt-dev ]] || apt_offers "$entry"; then offered+=("$entry"); fi
  done
  apt_get install -y --no-install-recommends "${offered[@]}"
}

ruff_by_conda() {
  local output
  has_command "$1" || return 1
  say "Installing ruff with $1 into $linters"
  rm -rf "$linters"
  # With -q, micromamba keeps quiet about its errors too.
  output=$("$1" create -y -p "$linters" --override-channels -c conda-forge ruff 2>&1) && return
  echo "$output" >&2
  return 1
}

# Only ruff goes on the PATH, not the environment's Python.
ruff_by_pip() {
  install_missing python3-venv || return 1
  say "Installing ruff with pip into $linters"
  rm -rf "$linters"
  python3 -m venv "$linters/venv" && "$linters/venv/bin/pip" install -q --retries 1 ruff &&
    mkdir "$linters/bin" && ln -s ../venv/bin/ruff "$linters/bin/ruff"
}

install_ruff() {
  if has_command ruff; then return; fi
  if apt_offers ruff; then
    install_missing ruff:ruff
    return
  fi
  install_missing ca-certificates
  ruff_by_conda micromamba || ruff_by_conda conda || ruff_by_pip ||
    say "Could not install ruff, so the stage lint fails until it is on the PATH. The others need none."
}

# clang-tidy needs nanobind's headers for python/src.
install_nanobind() {
  local environment=build/nanobind
  if $environment/bin/python -c 'import nanobind' 2>/dev/null; then return; fi
  say "Installing nanobind with pip into $environment"
  rm -rf $environment
  { python3 -m venv $environment &&
    $environment/bin/pip install -q "$(grep -m1 -oP '"\Knanobind[^"]*' pyproject.toml)"; } ||
    say "Could not install nanobind, so the stage lint fails."
}

# Asio has cancellation slots from Boost 1.77. A newer package would replace the system's, so the
# tests get its headers in the build directory.
unpack_newer_boost() {
  local package=libboost1.81-dev scratch=build/boost.part version
  version=$(g++ -xc++ -E -P -include boost/version.hpp - <<<BOOST_VERSION 2>/dev/null) || return 0
  if [[ -d build/boost ]] || ((version >= 107700)) || ! has_command apt-get; then return; fi
  apt_offers $package || apt_get update || true
  apt_offers $package || return 0
  say "Unpacking $package into build/boost"
  rm -rf $scratch
  mkdir -p $scratch
  (cd $scratch && { apt-get -qq download $package || { apt_get update && apt-get -qq download $package; }; })
  dpkg -x $scratch/*.deb $scratch/files
  mv $scratch/files build/boost
  rm -rf $scratch
}

set_up_build() { install_missing "${build_packages[@]}"; }

set_up_tests() {
  install_missing "${build_packages[@]}" "${test_packages[@]}"
  unpack_newer_boost
}

set_up_checks() {
  install_missing "${check_packages[@]}"
  install_ruff
  install_nanobind
}
