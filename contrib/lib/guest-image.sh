# Gathers the kernel and the files of contrib/soft-roce's guest. It only copies: nothing of the guest
# runs on the host. The caller provides setup.sh, fail, and the directory $root to gather files in.
# shellcheck shell=bash disable=SC2154

# The rxe driver asks for crc32 by name when it creates a device, so no module dependency loads it.
guest_modules=(virtio_pci virtio_console veth crc32_generic rdma_rxe rdma_ucm)
guest_programs=(bash ip rdma ibv_devinfo ibv_rc_pingpong ibv_srq_pingpong ib_send_lat ib_write_bw
  ib_read_bw)

# Downloads PACKAGE here; or, if it is a metapackage, the kernel that it stands for.
download_kernel() {
  local real
  real=$(LC_ALL=C apt-cache depends "$1" 2>/dev/null |
    awk '$1 == "Depends:" && $2 ~ /^linux-image-/ { print $2 }')
  apt-get -qq download "${real:-$1}" >&2
}

# Takes module NAME from the package unpacked in files/, and lists it behind those that it needs.
take_module() {
  local name=${1//-/_} pattern file needed
  pattern=${name//_/[-_]}
  if [[ -f kept/modules/$name.ko ]]; then return; fi
  if find files -name modules.builtin -exec cat {} + | grep "/$pattern.ko$" >/dev/null; then return; fi
  file=$(find files -name "$pattern.ko" -o -name "$pattern.ko.xz")
  [[ -n $file ]] || fail "this kernel has no module $name; choose another with --kernel"
  xz --decompress --stdout --force "$file" >"kept/modules/$name.ko"
  for needed in $(grep -az '^depends=' "kept/modules/$name.ko" | tr ',\0' '  ' | cut -d= -f2); do
    take_module "$needed"
  done
  echo "$name" >>kept/modules/order
}

# Prints the unsigned integer of SIZE bytes at OFFSET in FILE.
integer_at() { od --address-radix=n --format="u$1" --read-bytes="$1" --skip-bytes="$2" "$3"; }

# An emulated CPU takes seconds to decompress a kernel, so do that beforehand where QEMU can boot the
# result. The offsets are setup_sects and payload_offset of the x86 boot protocol.
take_image() {
  local image=(files/boot/vmlinuz-*) start
  start=$((($(integer_at 1 0x1f1 "${image[0]}") + 1) * 512 + $(integer_at 4 0x248 "${image[0]}")))
  tail -c +$((start + 1)) "${image[0]}" >payload
  if ! grep -q '^CONFIG_PVH=y' files/boot/config-* ||
    ! xz --decompress --single-stream <payload >kept/image 2>/dev/null; then
    cp "${image[0]}" kept/image
  fi
}

# Leaves the image and the modules of PACKAGE in DIRECTORY, which appears whole or not at all.
cache_kernel() (
  local package=$1 directory=$2 module
  if [[ -d $directory ]]; then return; fi
  mkdir -p "$(dirname "$directory")"
  exec 9>"$directory.lock"
  flock 9
  if [[ -d $directory ]]; then return; fi
  say "Unpacking $package into $directory"
  rm -rf "$directory.part"
  mkdir -p "$directory.part/kept/modules"
  trap 'rm -rf "$directory.part"' EXIT
  cd "$directory.part" || exit
  download_kernel "$package" || { apt_get update && download_kernel "$package"; } ||
    fail "could not download $package with apt; choose another with --kernel"
  dpkg -x ./*.deb files
  for module in "${guest_modules[@]}"; do take_module "$module"; done
  take_image
  mv kept "$directory"
)

# Copies one file to the same path in the guest. Links are followed and ".." is folded away, so that
# no later copy can land outside $root.
copy_file() {
  local target
  target=$root$(realpath --no-symlinks -- "$1")
  if [[ ! -e $target ]]; then install -D -m "$(stat -L -c %a -- "$1")" -- "$1" "$target"; fi
}

declare -A added_libraries=()

add_file() {
  local library
  copy_file "$1"
  while read -r library; do
    [[ -n ${added_libraries[$library]-} ]] || copy_file "$library"
    added_libraries[$library]=1
  done < <(ldd -- "$(realpath -- "$1")" 2>/dev/null | sed -nE 's|^\s*(.* => )?(/.*) \(0x.*|\2|p')
}

# The guest's kernel provides these paths, so they are not copied.
is_kernel_path() { [[ $(realpath -m --no-symlinks -- "$1")/ =~ ^/(proc|sys|dev)/ ]]; }

# Adds the file and the program that WORD names, if there are any.
add_word() {
  local program
  if [[ -f $1 ]] && ! is_kernel_path "$1"; then add_file "$1"; fi
  if [[ $1 != */* ]] && program=$(type -P -- "$1"); then add_file "$program"; fi
}

add_extra() {
  local path
  ! is_kernel_path "$1" || fail "--with $1: the guest has its own /proc, /sys and /dev"
  if [[ -d $1 ]]; then
    while read -r -d '' path; do
      if [[ -d $path ]]; then mkdir -p "$root$path"; elif [[ -f $path ]]; then add_file "$path"; fi
    done < <(find -L "$(realpath --no-symlinks -- "$1")" -print0)
  elif [[ -f $1 ]] || type -P -- "$1" >/dev/null; then
    add_word "$1"
  else
    fail "--with $1: there is no such file, directory or program"
  fi
}

# Adds what every guest has, with the modules of KERNEL and the script INIT.
add_system() {
  local name file
  mkdir -p "$root"/{dev,etc,proc,root,run,soft-roce,sys,tmp,usr/{bin,sbin,lib,lib64},var/tmp}
  chmod 1777 "$root/tmp" "$root/var/tmp"
  for name in bin sbin lib lib64; do ln -s "usr/$name" "$root/$name"; done
  cp -r "$1/modules" "$root/soft-roce"
  install "$2" "$root/init"
  for name in "${guest_programs[@]}"; do
    file=$(type -P "$name") || fail "the guest needs the program $name, which is not installed"
    add_file "$file"
  done
  # The two libraries are opened at run time, so ldd does not list them.
  for file in /bin/bash /bin/busybox /etc/ld.so.cache /etc/libibverbs.d/rxe.driver \
    /usr/lib/x86_64-linux-gnu/{libibverbs/librxe-rdmav*.so,libgcc_s.so.1}; do
    add_file "$file"
  done
  # Busybox's shell would run its own ip in place of iproute2's.
  ln -s bash "$root/usr/bin/sh"
  echo 'root:x:0:0::/root:/bin/bash' >"$root/etc/passwd"
  echo '127.0.0.1 localhost guest' >"$root/etc/hosts"
}

pack_image() {
  (cd "$root" && find . -print0 | cpio --quiet --null --create --format=newc --owner=0:0) >"$1"
  rm -rf "$root"
}
