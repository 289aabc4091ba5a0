# The ways in which a user's program builds against an installed Keel. install.sh sources this file,
# and calls it in a directory that holds consumer/ and each PREFIX.
# shellcheck shell=bash

fail() {
  say "FAILED: $*"
  exit 1
}

# Keeps the command's output in $output, and shows it only on failure.
quietly() { output=$("$@" 2>&1) || fail "$*"$'\n'"$output"; }

# `expect TEXT COMMAND...` checks that the command succeeds and prints TEXT. `refuses` checks that
# it fails and prints TEXT.
expect() {
  quietly timeout 120 "${@:2}"
  [[ $output == *"$1"* ]] || fail "${*:2} did not print '$1', but:"$'\n'"$output"
}

refuses() {
  ! output=$("${@:2}" 2>&1) || fail "${*:2} passed"
  [[ $(tr -s ' \n' ' ' <<<"$output") == *"$1"* ]] || fail "${*:2} did not say '$1':"$'\n'"$output"
}

# run_programs DIRECTORY LANGUAGES
run_programs() {
  if [[ ";$2;" == *";C;"* ]]; then
    expect "ranks: 1" "$1/ranks"
    expect "Hello from C" "$1/hello_c"
  fi
  if [[ $2 == *CXX* ]]; then
    expect "Hello from another process" "$1/hello_cpp"
  fi
}

# build_consumer DIRECTORY LANGUAGES OPTION...
build_consumer() {
  quietly cmake -S consumer -B "$1" -G Ninja -DCMAKE_BUILD_TYPE= -DLANGUAGES="$2" "${@:3}"
  quietly cmake --build "$1"
  run_programs "$1" "$2"
}

# use_cmake PREFIX LANGUAGES OPTION...
use_cmake() {
  build_consumer "$1-${2/;/-}" "$2" -DCMAKE_PREFIX_PATH="$PWD/$1" "${@:3}"
  expect "keel_DIR:PATH=$PWD/$1/" cat "$1-${2/;/-}/CMakeCache.txt"
}

# use_pkg_config PREFIX [--static]
use_pkg_config() (
  local directory=$1-pkg-config${2:-} keel gaspi
  PKG_CONFIG_PATH=$(find "$PWD/$1" -name pkgconfig)
  export PKG_CONFIG_PATH
  quietly pkg-config --cflags --libs "${@:2}" keel
  read -ra keel <<<"$output"
  quietly pkg-config --cflags --libs "${@:2}" keel-gaspi
  read -ra gaspi <<<"$output"
  local rpath=-Wl,-rpath,${PKG_CONFIG_PATH%/*}
  mkdir "$directory"
  quietly cc -std=c99 consumer/ranks.c -o "$directory/ranks" "${gaspi[@]}" "$rpath"
  quietly cc -std=c99 consumer/hello.c -o "$directory/hello_c" "${keel[@]}" "$rpath"
  quietly c++ -std=c++20 consumer/hello.cpp -o "$directory/hello_cpp" "${keel[@]}" "$rpath"
  run_programs "$directory" "C;CXX"

  # GPI-2's name is found only in a folder of its own, which needs no other on the path.
  [[ $(pkg-config --variable=pcfiledir GPI2 2>&1) != "$PWD"/* ]] || fail "GPI2 is found unasked"
  PKG_CONFIG_PATH+=/keel-gpi2
  quietly pkg-config --cflags --libs "${@:2}" 'GPI2 >= 1.5'
  read -ra gaspi <<<"$output"
  quietly cc -std=c99 consumer/ranks.c -o "$directory/ranks_gpi2" "${gaspi[@]}" "$rpath"
  expect "ranks: 1" "$directory/ranks_gpi2"
)

# use_provider PREFIX
use_provider() {
  FI_PROVIDER=keel FI_PROVIDER_PATH=$(find "$PWD/$1" -name libfabric) expect "provider: keel" fi_info
}

# use_drop_in PREFIX
use_drop_in() {
  local drop_in
  drop_in=$(find "$PWD/$1" -name libucp.so.0)
  [[ $drop_in == */keel/ucx/libucp.so.0 ]] || fail "the drop-in is at '$drop_in'"
  ! find "$1" -name 'libuc*' ! -path '*/keel/ucx/*' | grep . || fail "these shadow the system's UCX"
  expect " => $PWD/$1/" ldd "$drop_in"
  KEEL_LOG_LEVEL=info expect "ucp worker ends" "$1/bin/keel-run" ucx_info -w -u t
  [[ $output != *keel-run:* ]] || fail "keel-run warns: $output"
  expect "provider: keel" "$1/bin/keel-run" --ofi fi_info
}

# configure_sample PREFIX TEXT OPTION... supplies the project, targets and files that TEXT assumes.
configure_sample() {
  local name
  mkdir -p sample
  {
    echo "cmake_minimum_required(VERSION 3.22)"
    [[ $2 == *"project("* ]] || echo "project(sample C CXX)"
    [[ $2 =~ find_package\(keel|FetchContent ]] || echo "find_package(keel REQUIRED COMPONENTS asio)"
    grep -oP 'target_link_libraries\(\K\S+' <<<"$2" | sort -u | while read -r name; do
      [[ $2 =~ add_(executable|library)\($name\  ]] || echo "add_executable($name main.cpp)"
    done
    echo "$2"
  } >sample/CMakeLists.txt
  (cd sample && grep -oP '\b\w+\.c(pp)?\b' CMakeLists.txt | xargs -r touch)
  cmake -S sample -B sample/build -G Ninja -DCMAKE_PREFIX_PATH="$PWD/$1" "${@:3}"
}

# configure_samples PREFIX TREE takes each `cmake` block in the manual that names one of our targets.
configure_samples() {
  local sample count=0
  while IFS= read -rd '' sample; do
    [[ $sample == *keel::* ]] || continue
    quietly configure_sample "$1" "$sample" -DFETCHCONTENT_SOURCE_DIR_KEEL="$2"
    count=$((count + 1))
  done < <(cat "$2"/*.md "$2"/docs/*.md | grep -zoP '\x60{3}cmake\n\K[^\x60]*')
  ((count > 0)) || fail "the manual has no CMake sample"
}
