#!/usr/bin/env bash
# Usage: build.sh FOLDER [MESON_OPTION]...
# Configures the folder if its options changed, then compiles.
set -euo pipefail
source "$(dirname "$0")/common.sh"

folder=${1:?usage: build.sh FOLDER [MESON_OPTION]...}
shift

# Meson remembers options, so those that the caller left out are switched off by name.
options=("$@")
for name in tests bench werror; do
    [[ " $* " == *" -D$name="* ]] || options+=("-D$name=false")
done
if [[ " $* " != *" -Dpython="* ]] && python=$(guest_python || first_python True python3); then
    options+=("-Dpython=$python")
fi
if node=$(guest_node) && [[ " $* " != *" -Dnode="* ]]; then
    options+=("-Dnode=$node")
fi
[[ -n $node && -f console/node_modules/.installed ]] && console=true || console=false
options+=("-Dconsole=$console")

# Meson reads the compiler from the environment only when it first sees a folder.
compiler=${CC:-cc}
if [[ -f $folder/.compiler && $(<"$folder/.compiler") != "$compiler" ]]; then
    rm -rf "$folder"
fi

if [[ ! -f $folder/build.ninja ]]; then
    meson setup "$folder" "${options[@]}"
elif [[ ! -f $folder/.options || $(<"$folder/.options") != "${options[*]}" ]]; then
    # First, so that an option that is new to the folder is known.
    ninja -C "$folder" build.ninja
    meson configure "$folder" "${options[@]}"
fi
echo "$compiler" >"$folder/.compiler"
echo "${options[*]}" >"$folder/.options"

ninja -C "$folder"
