# shellcheck shell=bash
# Runs an x86-64 program on an emulated Skylake-X. Of Debian's emulators, only Bochs has AVX-512, and
# it emulates a whole PC: the program goes into the initial RAM disk of a Linux guest.
# shellcheck source=.ci/cross.sh
source "$(dirname "${BASH_SOURCE[0]}")/cross.sh"

# bochs_run PROGRAM [VARIABLE=VALUE...], after `target NAME x86_64`.
bochs_run() {
    need bochs bochsbios bochs-term vgabios isolinux syslinux-common xorriso cpio
    unpack "$out/guest" busybox-static \
        '?reverse-depends(?exact-name(linux-image-cloud-amd64)) ?name(^linux-image) ?not(?name(unsigned))'
    local ram=$scratch/ram cd=$scratch/cd kernels=("$out"/guest/boot/vmlinuz-*)

    mkdir -p "$ram"/{dev,lib,lib64,proc,tmp} "$cd"
    cp "$out/guest/bin/busybox" "$ram"
    cp "$1" "$ram/program"
    "${qemu[@]}" -E LD_TRACE_LOADED_OBJECTS=1 "$1" | grep -oP '=> \K/\S+' | xargs cp -Lt "$ram/lib"
    cp -L "$(x86_64-linux-gnu-gcc -print-file-name=ld-linux-x86-64.so.2)" "$ram/lib64"
    # LD_BIND_NOW: in Bochs 2.7, resolving a symbol on its first call clears the upper lanes.
    cat >"$ram/init" <<EOF
#!/busybox sh
/busybox mount -t proc proc /proc
/busybox mount -t devtmpfs dev /dev
LD_BIND_NOW=1 CK_DEFAULT_TIMEOUT=0 ${*:2} /program
echo "guest status \$?"
/busybox sleep 1
/busybox poweroff -f
EOF
    chmod +x "$ram/init"

    (cd "$ram" && find . | cpio --quiet -o -H newc) >"$cd/initrd"
    cp "${kernels[-1]}" "$cd/linux"
    cp /usr/lib/ISOLINUX/isolinux.bin /usr/lib/syslinux/modules/bios/ldlinux.c32 "$cd"
    # clearcpuid: Linux rejects Bochs's compacted XSAVE layout, and would turn AVX-512 off.
    echo "default /linux initrd=/initrd console=ttyS0,115200 loglevel=1 clearcpuid=xsaves,xsavec" \
        "nokaslr mitigations=off cryptomgr.notests" >"$cd/isolinux.cfg"
    xorriso -report_about SORRY -as mkisofs -o "$scratch/cd.iso" -b isolinux.bin -no-emul-boot \
        -boot-load-size 4 -boot-info-table "$cd" 2>/dev/null

    # Debian's Bochs starts in its debugger, which is told to continue. It exits with an error even
    # when the guest powers off.
    echo continue >"$scratch/debugger"
    (cd "$scratch" && TERM=vt100 timeout --foreground -s KILL "${BOCHS_SECONDS:-600}" \
        bochs-bin -q -f "$root/.ci/bochsrc" -rc debugger </dev/null &>bochs.out) || true
    tr -d '\r' <"$scratch/serial"
    grep -q '^guest status 0\b' "$scratch/serial"
}
