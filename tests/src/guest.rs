//! Runs the agent under other kernels, in QEMU.

use crate::agent::Recording;
use crate::process::{Running, run};
use crate::tool;
use crate::workload::Workshop;
use std::process::Command;

/// The console is too slow and too noisy for results, so they leave by a second serial port.
const INIT: &str = "#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
cd /work; sh -e /script >/stdout 2>/stderr
stty -F /dev/ttyS1 raw
{ cat profile.folded; echo ---; cat /stdout; echo ---; cat /stderr; } >/dev/ttyS1
stty -F /dev/ttyS1 sane
poweroff -f
";

/// Runs a script that records `profile.folded`.
pub fn record_in_guest(kernel: &str, files: &Workshop, script: &str) -> Recording {
    let [folded, stdout, stderr] = run_in_guest(kernel, files, script);
    Recording::parse(&folded, stdout, stderr)
}

/// Runs a script in a folder with the workshop's files. The kernel's few modules are in `/modules`.
/// Returns `profile.folded`, and what it wrote to its two streams.
pub fn run_in_guest(kernel: &str, files: &Workshop, script: &str) -> [String; 3] {
    let guest = Workshop::build("mkdir -p root/bin root/proc root/sys root/dev root/tmp");
    std::fs::write(guest.path("root/init"), INIT).unwrap();
    std::fs::write(guest.path("root/script"), script).unwrap();
    let kernel = tool("TEST_KERNELS").join(kernel);
    let pack = r#"
        cp -r "$FILES" root/work; cp -r "$KERNEL/modules" root; cp /bin/busybox "$TEST_AGENT" root/bin
        for library in $(ldd "$TEST_AGENT" | grep -o '/[^ ]*'); do cp -L --parents $library root; done
        cd root; chmod +x init; find . | cpio --quiet -o -H newc >../initramfs"#;
    run(guest.command(pack).env("FILES", files.path("")).env("KERNEL", &kernel));

    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.current_dir(guest.path("")).arg("-kernel").arg(kernel.join("vmlinuz"));
    qemu.args("-accel tcg -cpu max -smp 2 -m 1024 -nic none -display none -no-reboot".split(' '));
    qemu.args("-initrd initramfs -serial stdio -serial file:results".split(' '));
    let console = Running::start(qemu.args(["-append", "console=ttyS0 quiet panic=-1"])).finish();
    let results = std::fs::read_to_string(guest.path("results")).unwrap_or_default();
    let parts: Vec<_> = results.splitn(3, "---\n").map(String::from).collect();
    let (stdout, stderr) = (console.stdout, console.stderr);
    parts.try_into().unwrap_or_else(|_| panic!("the guest gave no results:\n{stdout}{stderr}"))
}
