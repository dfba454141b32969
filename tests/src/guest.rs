//! Runs the agent under other kernels, in QEMU.

use crate::agent::Recording;
use crate::process::{Finished, Running, run};
use crate::tool;
use crate::workload::Workshop;
use std::process::Command;
use std::time::Duration;

/// A guest does the work of many tests, several times slower, and may share its core with others.
const PATIENCE: Duration = Duration::from_secs(400);

/// The console is too slow and too noisy for results, so they leave by a second port. It only tells where a
/// script stands that is about to be given up. If it stays empty, the kernel or the emulator hangs.
const INIT: &str = "#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
(sleep $((patience - 20)); ps | grep -v ']$'; tail -n 30 /stdout /stderr) &
cd /work; sh -e /script >/stdout 2>/stderr
exec >$results; stty raw <&1
cat profile.folded; echo ---; cat /stdout; echo ---; cat /stderr
stty sane <&1
poweroff -f
";

/// Made from the name of a kernel, it has two CPUs and the host's time.
#[derive(Clone, Copy)]
pub struct Guest<'a> {
    kernel: &'a str,
    cpus: &'static str,
}

impl<'a> From<&'a str> for Guest<'a> {
    fn from(kernel: &'a str) -> Self {
        Self { kernel, cpus: "-smp 2" }
    }
}

/// One CPU, and a clock that counts 125 million instructions as a second. So the agent meets its deadlines
/// however busy the host is. QEMU 7.2 hangs if it has to count for two CPUs.
pub fn steady(kernel: &str) -> Guest<'_> {
    Guest { kernel, cpus: "-smp 1 -icount shift=3,sleep=off" }
}

/// What differs between the guests of two architectures.
struct Machine {
    qemu: &'static str,
    /// Has the second port write to the character device `results`.
    options: &'static str,
    kernel_options: &'static str,
    /// Puts busybox, the agent and the C library into `root`.
    install: &'static str,
}

/// The CPUs take turns. With a thread each, one can keep its translation of the breakpoint that the kernel
/// sets while it patches its code, and trap there for ever.
///
/// After a suspend, the firmware starts the second CPU at 0x10000 and does not wait for it. The loader puts
/// a loop around `hlt` there, in place of whatever it would run.
const X86_64: Machine = Machine {
    qemu: "qemu-system-x86_64",
    options: "-accel tcg,thread=single -cpu max -serial chardev:results \
        -device loader,addr=0x10000,data=0xfdebf4,data-len=4",
    // The kernel would fall back on a clock that is very slow to emulate.
    kernel_options: "tsc=reliable console=ttyS0 results=/dev/ttyS1",
    install: r#"cp /bin/busybox "$TEST_AGENT" root/bin
        mkdir root/lib; ln -s lib root/lib64; cp -L $(ldd "$TEST_AGENT" | grep -o '/[^ ]*') root/lib"#,
};

/// It signs return addresses, with an algorithm that is quick to emulate.
const ARM64: Machine = Machine {
    qemu: "qemu-system-aarch64",
    options: "-accel tcg -M virt -cpu max,pauth-impdef=on,sve=off \
        -device virtio-serial-pci -device virtconsole,chardev=results",
    kernel_options: "console=ttyAMA0 results=/dev/hvc0",
    install: r#"cp "$KERNEL/busybox" root/bin; aarch64-linux-gnu-strip -g "$TEST_ARM64_AGENT" -o root/bin/profiler-agent
        mkdir root/lib; cp -L /usr/aarch64-linux-gnu/lib/libc.so.6 /usr/aarch64-linux-gnu/lib/ld-linux-aarch64.so.1 root/lib"#,
};

/// `tasks` lists the threads of the agent and its readers. `settle` waits until they have read all that they
/// want to, which in an emulator takes seconds.
const FUNCTIONS: &str = "tasks() { ls /proc/$agent/task; cat /proc/$agent/task/*/children 2>&- || true; }
    settle() { while grep -qs '^State:.R' $(printf '/proc/%s/status ' $(tasks)); do usleep 200000; done; }";

/// Runs commands while the whole guest is recorded, by the agent whose PID is in `$agent`. They can call
/// `tasks` and `settle`.
///
/// Two programs are left out, which in an emulator would hold up the others for many seconds: the agent with
/// its large file and deep stacks, and busybox, whose code has no rules and must be disassembled.
pub fn record_whole_guest<'a>(
    guest: impl Into<Guest<'a>>,
    files: &Workshop,
    before: &str,
    commands: &str,
) -> Recording {
    let script = format!(
        "{FUNCTIONS}; {before}; mkfifo log
        profiler-agent record --exclude executable=profiler-agent,busybox -o profile.folded 2>log & agent=$!; exec 3<log
        while read line <&3; do echo \"$line\" >&2; case $line in *sampling*) break; esac; done
        kill -0 $agent; {commands}; kill $agent; cat <&3 >&2"
    );
    record_in_guest(guest, files, &script)
}

/// Runs a script that records `profile.folded`.
pub fn record_in_guest<'a>(
    guest: impl Into<Guest<'a>>,
    files: &Workshop,
    script: &str,
) -> Recording {
    let [folded, stdout, stderr] = run_in_guest(guest, files, script);
    Recording::parse(&folded, stdout, stderr)
}

/// Runs a script in a folder with the workshop's files. The kernel's few modules are in `/modules`.
/// Returns `profile.folded`, and what it wrote to its two streams. The kernels are 5.10, 6.1, 6.12,
/// 6.12-arm64 and 6.12-arm64-16k.
pub fn run_in_guest<'a>(
    guest: impl Into<Guest<'a>>,
    files: &Workshop,
    script: &str,
) -> [String; 3] {
    let Guest { kernel, cpus } = guest.into();
    let guest = Workshop::build("mkdir -p root/bin root/proc root/sys root/dev root/tmp");
    std::fs::write(guest.path("root/init"), INIT).unwrap();
    std::fs::write(guest.path("root/script"), script).unwrap();
    let machine = if kernel.contains("arm64") { ARM64 } else { X86_64 };
    let kernel = tool("TEST_KERNELS").join(kernel);
    let pack = format!(
        r#"cp -r "$FILES" root/work; cp -r "$KERNEL/modules" root; {}
        cd root; chmod +x init; find . | cpio --quiet -o -H newc >../initramfs"#,
        machine.install
    );
    run(guest.command(&pack).env("FILES", files.path("")).env("KERNEL", &kernel));

    let mut qemu = Command::new(machine.qemu);
    qemu.current_dir(guest.path("")).arg("-kernel").arg(kernel.join("vmlinuz"));
    qemu.args("-m 1024 -nic none -display none -no-reboot".split(' '));
    qemu.args("-initrd initramfs -serial stdio -chardev file,id=results,path=results".split(' '));
    qemu.args(cpus.split(' ')).args(machine.options.split(' '));
    let common = format!("quiet panic=-1 no_console_suspend patience={}", PATIENCE.as_secs());
    qemu.arg("-append").arg(format!("{} {common}", machine.kernel_options));
    let Finished { status, stdout, stderr } = Running::start(&mut qemu).finish_within(PATIENCE);
    let results = std::fs::read_to_string(guest.path("results")).unwrap_or_default();
    let parts: Vec<_> = results.splitn(3, "---\n").map(String::from).collect();
    parts
        .try_into()
        .unwrap_or_else(|_| panic!("the guest gave no results, {status}:\n{stdout}{stderr}"))
}
