//! The flags that `run` and `record` share.

use super::values::{self, Attributes, PidList, duration, folder, pids};
use crate::export::{OtlpEncoder, SampleAttribute};
use crate::process::{Filter, PodWatch, Rule};
use crate::profile::SampleType;
use clap::Args;
use std::path::PathBuf;
use std::time::Duration;

/// Those of one flag.
type Rules = Vec<Rule>;

#[derive(Args)]
pub struct Common {
    /// A TOML file whose keys are the names of these flags. Flags and variables win over it
    #[arg(long, env = "PROFILER_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// What to profile. Repeat it, or separate with commas
    #[arg(long, env = "PROFILER_PROFILE", value_name = "TYPES", value_delimiter = ',')]
    #[arg(default_value = "cpu", ignore_case = true)]
    profile: Vec<SampleType>,

    /// Stop sampling after this long, such as 30s or 5m [default: no limit]
    #[arg(long, env = "PROFILER_DURATION", value_name = "TIME", value_parser = duration)]
    pub duration: Option<Duration>,

    /// Profile only this process, until it ends. Repeat it, or separate with commas
    #[arg(long, env = "PROFILER_PID", value_name = "PID", value_parser = pids)]
    pid: Vec<PidList>,

    /// Profile only this cgroup v2 and those below it. Repeat it, or separate with commas
    #[arg(long, env = "PROFILER_CGROUP", value_name = "PATH", value_delimiter = ',')]
    pub cgroup: Vec<PathBuf>,

    /// Profile only what any of these matches. The kinds are namespace, label, cgroup, unit and
    /// executable, as in unit=nginx or label=app=shop-*. Repeat it, or separate with commas
    #[arg(long, env = "PROFILER_INCLUDE", value_name = "KIND=PATTERN")]
    #[arg(value_parser = Rule::parse_list)]
    include: Vec<Rules>,

    /// Never profile what any of these matches, as in namespace=kube-system
    #[arg(long, env = "PROFILER_EXCLUDE", value_name = "KIND=PATTERN")]
    #[arg(value_parser = Rule::parse_list)]
    exclude: Vec<Rules>,

    /// This Kubernetes node. Its pods are watched for their labels, with the pod's service account or
    /// KUBECONFIG
    #[arg(long, env = "PROFILER_NODE_NAME", value_name = "NAME")]
    node_name: Option<String>,

    /// The labels of pods to export. Repeat it, or separate with commas
    #[arg(long, env = "PROFILER_POD_LABELS", value_name = "KEYS", value_delimiter = ',')]
    pod_labels: Vec<String>,

    /// Label samples with these too. Each multiplies the series in a backend
    #[arg(long, env = "PROFILER_SAMPLE_ATTRIBUTES", value_name = "NAMES", value_delimiter = ',')]
    #[arg(ignore_case = true)]
    sample_attributes: Vec<SampleAttribute>,

    /// Label all profiles with these, on top of OTEL_RESOURCE_ATTRIBUTES
    #[arg(long, env = "PROFILER_RESOURCE_ATTRIBUTES", value_name = "KEY=VALUE")]
    #[arg(value_parser = values::attributes)]
    resource_attributes: Vec<Attributes>,

    /// The memory for the agent, its readers and its maps. Near it, files give up their lines
    #[arg(long, env = "PROFILER_MEMORY_LIMIT", value_name = "SIZE", default_value = "200MiB")]
    #[arg(value_parser = values::size)]
    pub memory_limit: usize,

    /// The types of the running kernel as raw BTF, if it has no /sys/kernel/btf/vmlinux
    #[arg(long, env = "PROFILER_BTF", value_name = "FILE")]
    pub btf: Option<PathBuf>,

    /// Do not check Linux 6.3 and older for the deadlock that reading user memory can cause
    #[arg(long, env = "PROFILER_TRUST_KERNEL", value_parser = clap::builder::BoolishValueParser::new())]
    pub trust_kernel: bool,

    /// Look for separate debug files here first. Repeat it, or separate with commas
    #[arg(long, env = "PROFILER_DEBUG_DIR", value_name = "FOLDER", value_delimiter = ',')]
    #[arg(value_parser = folder)]
    pub debug_dir: Vec<PathBuf>,

    /// Where files from the servers in DEBUGINFOD_URLS are kept
    #[arg(long, env = "PROFILER_DEBUGINFOD_CACHE", value_name = "FOLDER")]
    #[arg(default_value = "/var/cache/profiler-agent/debuginfod")]
    pub debuginfod_cache: PathBuf,

    /// How large that cache may grow. A file of more than half of it is skipped
    #[arg(
        long,
        env = "PROFILER_DEBUGINFOD_CACHE_SIZE",
        value_name = "SIZE",
        default_value = "2GiB"
    )]
    #[arg(value_parser = values::size)]
    pub debuginfod_cache_size: usize,
}

impl Common {
    pub fn encoder(&self) -> OtlpEncoder {
        const VARIABLE: &str = "OTEL_RESOURCE_ATTRIBUTES";
        let standard = values::attributes(&std::env::var(VARIABLE).unwrap_or_default());
        let standard = standard.inspect_err(|fault| log::warn!("ignoring {VARIABLE}: {fault}"));
        let given =
            standard.iter().chain(&self.resource_attributes).flat_map(|list| list.0.clone());
        // In a pod, the host's name would be the pod's.
        let node = self
            .node()
            .into_iter()
            .flat_map(|name| ["k8s.node.name", "host.name"].map(|key| (key.into(), name.into())));
        OtlpEncoder::new(self.sample_attributes.clone(), &node.chain(given).collect::<Vec<_>>())
    }

    /// At least one, and in their own order.
    pub fn sample_types(&self) -> Vec<SampleType> {
        SampleType::ALL.into_iter().filter(|known| self.profile.contains(known)).collect()
    }

    fn node(&self) -> Option<&str> {
        self.node_name.as_deref().map(str::trim).filter(|name| !name.is_empty())
    }

    pub fn pod_watch(&self) -> Option<PodWatch> {
        Some(PodWatch { node: self.node()?.into(), labels: self.pod_labels.clone() })
    }

    pub fn filter(&self) -> Filter {
        Filter { include: self.include.concat(), exclude: self.exclude.concat() }
    }

    pub fn pids(&self) -> Vec<u32> {
        self.pid.iter().flat_map(|list| list.0.iter().copied()).collect()
    }
}
