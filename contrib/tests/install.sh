#!/usr/bin/env bash
# Uses Keel as users do, outside this tree: installed, as a Debian package, and by FetchContent.
# Usage: install.sh BUILD [CHECK...], where BUILD holds a finished build with shared libraries.
set -euo pipefail
build=$(readlink -f "$1")
shift
cd "$(dirname "$(readlink -f "$0")")/../.."
source contrib/lib/setup.sh
source contrib/tests/consumer.sh
tree=$PWD

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -r contrib/tests/consumer "$scratch/consumer"
cp examples/*.c* "$scratch/consumer"
cd "$scratch"
export KEEL_TCP_INTERFACES=lo
unset LD_LIBRARY_PATH

# install_and_move BUILD PREFIX
install_and_move() {
  DESTDIR=$scratch/staging quietly cmake --install "$1" --prefix "$scratch/original"
  [[ ! -e original ]] || fail "the installation ignores DESTDIR"
  mv "staging$scratch/original" "$2"
  [[ -z $(find staging ! -type d) ]] || fail "files are installed outside the prefix"
  ! grep -rlIF -e "$tree/" -e "$1" -e "$scratch/original" "$2" || fail "these files name old paths"
  ! find "$2" -iname '*verbs*' | grep . || fail "the model of a device is installed"
}

# use_tools PREFIX
use_tools() {
  local tool
  for tool in "$tree"/tools/*/; do
    tool=$(basename "$tool")
    [[ $tool == gaspi_run ]] || tool=keel-$tool
    quietly "$1/bin/$tool" --help
  done
  quietly timeout 60 "$1/bin/keel-info" --json
  quietly timeout 60 "$1/bin/keel-perf" tag-lat --iters 100 --verify
}

check_installed() {
  install_and_move "$build" shared
  use_cmake shared CXX -DWITH_ASIO=ON
  refuses 127.0.0.1:no-port timeout 60 shared-CXX/rpc_server 127.0.0.1:no-port
  use_cmake shared C
  expect "ranks: 2" shared/bin/gaspi_run -n 2 shared-C/ranks
  use_pkg_config shared
  use_tools shared
  use_provider shared
  use_drop_in shared
  configure_samples shared "$tree"
  refuses "needs Boost" configure_sample shared "find_package(keel REQUIRED COMPONENTS asio)" \
    -DCMAKE_DISABLE_FIND_PACKAGE_Boost=ON
}

# The prefix changes where things go, but nothing is compiled again.
set_prefix() {
  quietly cmake "$build" -DCMAKE_INSTALL_PREFIX="$1"
  quietly cmake --build "$build" --target src/all tools/all
}

make_deb() (
  prefix=$(sed -n 's/^CMAKE_INSTALL_PREFIX:PATH=//p' "$build/CMakeCache.txt")
  trap 'set_prefix "$prefix"' EXIT
  set_prefix /usr
  (umask 077 && quietly cpack --config "$build/CPackConfig.cmake")
)

check_deb() {
  make_deb
  dpkg-deb --raw-extract keel_*.deb deb
  ! find deb/usr ! -perm -o=r | grep . || fail "users cannot read these"
  local needed
  for needed in libc6 libfabric1 libfmt libibverbs1 libnuma1 libpmix libsodium libstdc++6; do
    expect "$needed" dpkg-deb --field keel_*.deb Depends
  done
  expect ibverbs-providers dpkg-deb --field keel_*.deb Recommends
  expect "activate-noawait ldconfig" cat deb/DEBIAN/triggers
  quietly ls "deb/usr/lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)/libfabric/libkeel-fi.so"
  ! grep -r -e libucp -e libucx deb/DEBIAN/{control,shlibs} || fail "the package claims or needs UCX"
  [[ ! -e deb/etc ]] || fail "the package changes the system's settings"
  mv deb/usr packaged
  use_cmake packaged "C;CXX"
  use_pkg_config packaged
  use_tools packaged
  use_provider packaged
  use_drop_in packaged
}

# The repository is made from the source archive, which needs no Git and includes uncommitted
# changes.
make_repository() {
  quietly cpack --config "$build/CPackSourceConfig.cmake"
  mkdir repository
  tar -xf keel-*.tar.gz -C repository --strip-components=1
  ! find repository -name .git -o -name CMakeCache.txt -o -name '*.pyc' -o -name '*.o' | grep . ||
    fail "the source archive holds these"
  git -C repository init -q -b main
  git -C repository add .
  git -C repository -c user.name=test -c user.email= commit -q -m "Add the source archive"
}

# This is the only fresh build of the library, so its options differ from BUILD's wherever they can.
check_fetched() {
  export GIT_CONFIG_GLOBAL=/dev/null CC=clang CXX=clang++
  make_repository
  build_consumer fetched "C;CXX" -DKEEL_URL="file://$scratch/repository" -DKEEL_WARNINGS_AS_ERRORS=ON
  ! find fetched/_deps/keel-build -name gtest -o -name tools -o -name examples | grep . ||
    fail "a fetched Keel builds these"
  quietly cmake --install fetched --prefix "$scratch/unasked"
  [[ ! -e unasked ]] || fail "a fetched Keel installs itself with the project"

  quietly cmake fetched -DKEEL_INSTALL=ON -DKEEL_WITH_OFI=ON
  quietly cmake --build fetched
  install_and_move "$scratch/fetched" static
  [[ -z $(find static -name '*.so*' ! -name libkeel-fi.so) ]] || fail "the libraries are not static"
  unset CC CXX
  use_cmake static CXX
  use_cmake static C
  use_pkg_config static
  use_pkg_config static --static
  use_provider static
}

check_options() {
  local configure=(cmake -S "$tree" -B options -G Ninja)
  mkdir -p old/rdma old/infiniband
  touch old/infiniband/verbs.h
  printf '#define FI_MAJOR_VERSION 1\n#define FI_MINOR_VERSION 11\n' >old/rdma/fabric.h
  expect "KEEL_WITH_OFI is off" "${configure[@]}" -DKEEL_FABRIC_INCLUDE_DIR="$scratch/old" \
    -DCMAKE_DISABLE_FIND_PACKAGE_{PkgConfig,CLI11,GTest}=ON
  expect "KEEL_WITH_IB is off" "${configure[@]}" -DKEEL_VERBS_INCLUDE_DIR="$scratch/old"
  refuses libgtest-dev "${configure[@]}" -DKEEL_BUILD_TESTS=ON
  refuses libcli11-dev "${configure[@]}" -DKEEL_BUILD_TOOLS=ON
  refuses libpmix-dev "${configure[@]}" -DKEEL_WITH_PMIX=ON
  refuses "only GASPI" "${configure[@]}" -DKEEL_WITH_GASPI=OFF
  refuses libfabric-dev "${configure[@]}" -DKEEL_WITH_OFI=ON
  refuses "KEEL_WITH_IB is ON, which needs rdma-core" "${configure[@]}" -DKEEL_WITH_IB=ON
  refuses libfmt-dev "${configure[@]}" -DCMAKE_DISABLE_FIND_PACKAGE_fmt=ON
  refuses "AUTO, ON or OFF" "${configure[@]}" -DKEEL_WITH_OFI=maybe
  quietly "${configure[@]}" -U 'CMAKE_DISABLE_*' -U 'KEEL_*' -DKEEL_WITH_GASPI=OFF -DKEEL_WITH_IB=OFF
  quietly ninja -C options -t commands keel
  [[ $output != *ibverbs* ]] || fail "with KEEL_WITH_IB=OFF the library links libibverbs"
  ! grep ibverbs options/keel.pc || fail "with KEEL_WITH_IB=OFF keel.pc names libibverbs"
}

(($# > 0)) || set -- installed options deb fetched
for check in "$@"; do
  started=$SECONDS
  ("check_$check")
  say "Checked in $((SECONDS - started)) s: $check"
done
