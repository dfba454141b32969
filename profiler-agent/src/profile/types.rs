//! What samples stand for.

use serde::Serialize;

/// In the order in which they are exported.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum SampleType {
    /// Where threads run
    #[default]
    Cpu,
    /// Where threads wait, and for how long
    #[value(aliases = ["off_cpu", "offcpu"])]
    OffCpu,
    /// Which stacks make resident memory grow
    Memory,
    #[value(skip)]
    Snapshot,
}

impl SampleType {
    pub const ALL: [Self; 4] = [Self::Cpu, Self::OffCpu, Self::Memory, Self::Snapshot];

    pub fn measure(self) -> &'static Measure {
        &MEASURES[self as usize]
    }

    /// Whether a clock takes its samples, so that each is worth one period.
    pub fn is_periodic(self) -> bool {
        matches!(self, Self::Cpu | Self::Snapshot)
    }
}

/// What the values of one or more sample types add up to.
#[derive(Debug, PartialEq, Serialize)]
pub struct Measure {
    pub name: &'static str,
    pub title: &'static str,
    /// The name and unit in OTLP and pprof.
    #[serde(skip)]
    pub value_type: (&'static str, &'static str),
    pub types: &'static [SampleType],
}

const CPU_TIME: (&str, &str) = ("cpu", "nanoseconds");

pub static MEASURES: [Measure; 5] = [
    Measure { name: "cpu", title: "CPU time", value_type: CPU_TIME, types: &[SampleType::Cpu] },
    Measure {
        name: "off-cpu",
        title: "off-CPU time",
        value_type: ("off_cpu", "nanoseconds"),
        types: &[SampleType::OffCpu],
    },
    Measure {
        name: "memory",
        title: "memory growth",
        value_type: ("memory_growth", "bytes"),
        types: &[SampleType::Memory],
    },
    Measure {
        name: "snapshot",
        title: "CPU time in snapshots",
        value_type: CPU_TIME,
        types: &[SampleType::Snapshot],
    },
    Measure {
        name: "wall",
        title: "wall time",
        value_type: ("wall", "nanoseconds"),
        types: &[SampleType::Cpu, SampleType::OffCpu],
    },
];

impl Measure {
    pub fn includes(&self, sample_type: SampleType) -> bool {
        self.types.contains(&sample_type)
    }

    /// Whether the number of its samples means anything.
    pub fn is_periodic(&self) -> bool {
        self.types.iter().all(|sample_type| sample_type.is_periodic())
    }

    /// A value with its unit.
    pub fn amount(&self, value: u64, decimals: usize) -> String {
        let is_size = self.includes(SampleType::Memory);
        let (size, unit) = if is_size { (f64::from(1 << 20), "MiB") } else { (1e9, "s") };
        format!("{:.decimals$} {unit}", value as f64 / size)
    }
}
