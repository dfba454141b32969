// How numbers and frames look.

const NANOSECONDS_A_MILLISECOND = 1e6;

/** @param {number} milliseconds */
function formatLength(milliseconds) {
  const seconds = milliseconds / 1000;
  if (milliseconds < 999.5) return `${Math.round(milliseconds)} ms`;
  if (seconds < 100) return `${seconds.toFixed(seconds < 10 ? 2 : 1)} s`;
  return seconds < 6000 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

/** @param {number} nanoseconds */
function formatTime(nanoseconds) {
  return formatLength(nanoseconds / NANOSECONDS_A_MILLISECOND);
}

/** @param {number} bytes */
function formatSize(bytes) {
  const power = bytes < 2 ** 20 ? 1 : bytes < 2 ** 30 ? 2 : 3;
  return `${(bytes / 1024 ** power).toFixed(power - 1)} ${" KMG"[power]}iB`;
}

/** `scale` is what a millisecond weighs at a rate of one `unit`. */
const CPU_TIME = {
  label: "CPU",
  heading: "CPUs in use",
  unit: "CPUs",
  scale: NANOSECONDS_A_MILLISECOND,
  column: "Time",
  format: formatTime,
};

/**
 * By measure.
 * @type {Record<string, typeof CPU_TIME>}
 */
const LOOKS = {
  cpu: CPU_TIME,
  snapshot: { ...CPU_TIME, label: "Snapshots" },
  "off-cpu": { ...CPU_TIME, label: "Off-CPU", heading: "Threads waiting", unit: "threads" },
  wall: { ...CPU_TIME, label: "Wall", heading: "Threads", unit: "threads" },
  memory: {
    label: "Memory",
    heading: "Growth in MiB/s",
    unit: "MiB/s",
    scale: 2 ** 20 / 1000,
    column: "Size",
    format: formatSize,
  },
};

/** @param {number} share */
function formatShare(share) {
  if (share > 0 && share < 0.0005) return "<0.1%";
  return `${(100 * share).toFixed(share >= 0.9995 ? 0 : 1)}%`;
}

/** @param {number} rate */
function formatRate(rate) {
  return rate.toFixed(Math.abs(rate) < 10 ? 3 : 1);
}

/** @param {number} rate */
function formatChange(rate) {
  return (rate < 0 ? "−" : "+") + formatRate(Math.abs(rate));
}

/**
 * @param {number} time
 * @param {boolean} withFraction
 */
function formatClock(time, withFraction = false) {
  const clock = new Date(time).toTimeString().slice(0, 8);
  return withFraction ? clock + ((time % 1000) / 1000).toFixed(2).slice(1) : clock;
}

/** @param {Span} span */
function formatSpan({ from, to }) {
  return `${formatClock(from)} – ${formatClock(to)} (${formatLength(to - from)})`;
}

/**
 * FNV-1a.
 * @param {string} text
 */
function hash(text) {
  let sum = 0x811c9dc5;
  for (let index = 0; index < text.length; index++) {
    sum = Math.imul(sum ^ text.charCodeAt(index), 0x01000193);
  }
  return sum >>> 0;
}

function isDark() {
  return document.documentElement.dataset.theme === "dark";
}

/**
 * @param {Style} style
 * @param {number} shade From 0 to 1, to tell neighbours apart.
 */
function styleColour({ hue, saturation }, shade = 0.3) {
  const [vividness, lightness] = isDark() ? [0.68, 29 + 9 * shade] : [1, 68 + 12 * shade];
  return `hsl(${hue + 12 * shade - 6} ${saturation * vividness}% ${lightness}%)`;
}

function matchColour() {
  return isDark() ? "hsl(312 62% 44%)" : "hsl(312 85% 76%)";
}

/** @param {number} change From -1, gone, to 1, new. */
function changeColour(change) {
  const strength = Math.min(1, 1.8 * Math.abs(change));
  const lightness = isDark() ? 27 + 13 * strength : 87 - 17 * strength;
  return `hsl(${change > 0 ? 4 : 212} ${(isDark() ? 60 : 85) * strength}% ${lightness}%)`;
}
