//! Checks the kernel, the agent's capabilities and its limits.

use super::Finding;
use super::Grade::{Failure, Good, Warning};
use crate::cli::Run;
use crate::limits::{Budget, MIB};
use crate::sampler::{self, Sampler, Selection};
use procfs::process::Process;
use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;
use std::path::Path;

/// Each mapped file of a sampled process takes one.
const ENOUGH_DESCRIPTORS: u64 = 16_384;

/// Returns the shares of the memory limit too, or usual ones if it is too low.
pub fn check(options: &Run) -> (Vec<Finding>, Budget) {
    let file = options.common.btf.as_deref();
    let mut findings = vec![kernel(), btf(file), capabilities()];
    let mut in_kernel = 0;
    if findings.iter().all(|finding| finding.grade != Failure) {
        let load = || {
            let mut selection = Selection::default();
            selection.types = options.common.sample_types();
            let (mut sampler, _) = Sampler::load(options.frequency(), selection, file)?;
            if !options.common.trust_kernel {
                sampler.check_for_deadlock()?;
            }
            anyhow::Ok(sampler)
        };
        findings.push(match load() {
            Ok(sampler) => {
                in_kernel = sampler.sizes.bytes();
                Finding::new(Good, "eBPF", format!("ready for {sampler}"))
            }
            Err(error) => load_failure(&format!("{error:#}")),
        });
    }
    let limit = options.common.memory_limit;
    let budget = Budget::new(limit, in_kernel);
    findings.extend([memory(limit, &budget), descriptors()]);
    (findings, budget.unwrap_or_default())
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(path).unwrap_or_default().trim().into()
}

fn kernel() -> Finding {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let finding = |grade, note| Finding::new(grade, "kernel", format!("Linux {release}{note}"));
    match sampler::kernel_version() {
        Ok(version) if version < sampler::OLDEST_KERNEL => {
            finding(Failure, " is too old").remedy("Boot Linux 5.10 or later")
        }
        _ => finding(Good, ""),
    }
}

fn btf(file: Option<&Path>) -> Finding {
    let path = file.unwrap_or("/sys/kernel/btf/vmlinux".as_ref());
    match std::fs::File::open(path) {
        Ok(_) if file.is_some() => Finding::new(Good, "BTF", "a file describes the kernel's types"),
        Ok(_) => Finding::new(Good, "BTF", "the kernel describes its types"),
        Err(error) => Finding::new(
            Failure,
            "BTF",
            format!("cannot read {}: {error}", path.display()),
        )
        .remedy(
            "Boot a kernel with CONFIG_DEBUG_INFO_BTF=y, or pass --btf. In a container, mount /sys",
        ),
    }
}

fn capabilities() -> Finding {
    const SUBJECT: &str = "capabilities";
    const REMEDY: &str = "Run it with sudo, or grant them: AmbientCapabilities= under systemd, \
        --cap-add under Docker, securityContext.capabilities under Kubernetes";
    let held = rustix::thread::capabilities(None).map_or(CapabilitySet::empty(), |s| s.effective);
    if let Some(missing) = sampler::missing_privileges(held) {
        return Finding::new(Failure, SUBJECT, format!("missing {missing}")).remedy(REMEDY);
    }
    let useful = [
        (CapabilitySet::SYS_PTRACE, "CAP_SYS_PTRACE for other users' processes"),
        (CapabilitySet::DAC_READ_SEARCH, "CAP_DAC_READ_SEARCH for other users' files"),
        (
            CapabilitySet::CHECKPOINT_RESTORE | CapabilitySet::SYS_ADMIN,
            "CAP_CHECKPOINT_RESTORE for deleted libraries",
        ),
        (CapabilitySet::SYSLOG, "CAP_SYSLOG for the kernel's build ID"),
    ];
    let missing = useful.into_iter().filter(|(any, _)| !held.intersects(*any));
    match missing.map(|(_, text)| text).collect::<Vec<_>>().join(", ") {
        missing if missing.is_empty() => Finding::new(Good, SUBJECT, "all that the agent uses"),
        missing => Finding::new(Warning, SUBJECT, format!("missing {missing}")).remedy(REMEDY),
    }
}

fn load_failure(cause: &str) -> Finding {
    let paranoia: i32 = read("/proc/sys/kernel/perf_event_paranoid").parse().unwrap_or(0);
    let is_denied = ["not permitted", "denied"].iter().any(|word| cause.contains(word));
    let remedy = if cause.contains("max_sample_rate") {
        "Lower --frequency, or raise the limit: sysctl kernel.perf_event_max_sample_rate=N"
    } else if cause.contains("deadlock") {
        "Install the distribution's latest kernel update, or Linux 6.4 or later"
    } else if cause.contains("/proc") {
        "Mount the /proc of the agent's own PID namespace"
    } else if read("/sys/kernel/security/lockdown").contains("[confidentiality]") {
        "The kernel's lockdown keeps eBPF from reading its memory: boot with lockdown=integrity"
    } else if is_denied && paranoia > 2 && cause.contains("perf") {
        "Grant CAP_SYS_ADMIN, or: sysctl kernel.perf_event_paranoid=2"
    } else if is_denied {
        "Allow bpf and perf_event_open in seccomp, AppArmor or SELinux, and leave any user \
         namespace. On Linux 5.10, also grant CAP_SYS_RESOURCE or set ulimit -l unlimited"
    } else {
        "Run this again with --log-level debug, which shows what the kernel says"
    };
    Finding::new(Failure, "eBPF", cause).remedy(remedy)
}

/// The lowest limit of the agent's cgroup and those above it.
fn cgroup_memory() -> Option<usize> {
    let limits = Process::myself().ok()?.cgroups().ok()?.0.into_iter().flat_map(|cgroup| {
        let is_v1 = cgroup.controllers.iter().any(|name| name == "memory");
        let (tree, file) = match (is_v1, cgroup.hierarchy) {
            (true, _) => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            (false, 0) => ("/sys/fs/cgroup", "memory.max"),
            _ => return Vec::new(),
        };
        let folder = Path::new(tree).join(cgroup.pathname.trim_start_matches('/'));
        folder.ancestors().filter_map(|folder| read(folder.join(file)).parse().ok()).collect()
    });
    limits.min()
}

fn memory(limit: usize, budget: &anyhow::Result<Budget>) -> Finding {
    const SUBJECT: &str = "memory";
    match (budget, cgroup_memory()) {
        (Err(error), _) => {
            Finding::new(Failure, SUBJECT, error.to_string()).remedy("Raise --memory-limit")
        }
        (_, Some(allowed)) if allowed < limit => {
            let (allowed, limit) = (allowed / MIB, limit / MIB);
            let state =
                format!("the cgroup allows {allowed}MiB, and the agent may take {limit}MiB");
            Finding::new(Warning, SUBJECT, state).remedy(
                "Raise the cgroup's limit or lower --memory-limit, lest the agent be killed",
            )
        }
        _ => Finding::new(Good, SUBJECT, format!("the limit is {}MiB", limit / MIB)),
    }
}

fn descriptors() -> Finding {
    const SUBJECT: &str = "open files";
    match getrlimit(Resource::Nofile).maximum {
        Some(limit) if limit < ENOUGH_DESCRIPTORS => {
            let state = format!("the hard limit is {limit}, and binaries past it get no names");
            Finding::new(Warning, SUBJECT, state)
                .remedy("Raise it: ulimit -Hn 65536, or LimitNOFILE=65536 under systemd")
        }
        Some(limit) => Finding::new(Good, SUBJECT, format!("the hard limit is {limit}")),
        None => Finding::new(Good, SUBJECT, "no limit"),
    }
}
