// Figures as short text. A figure that is not known yet is a dash.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat("en", { maximumSignificantDigits: 3, notation: "compact" });

const orDash = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");
const round = (value) => (value < 10 ? Number(value.toPrecision(2)) : Math.round(value));

export const count = orDash(whole.format);
export const compact = orDash(brief.format);
export const rate = orDash((value) => (value < 10 ? String(Number(value.toFixed(1))) : count(value)));

export const bytes = orDash((value) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(value, 1)) / 10));
  return `${round(value / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

export const latency = orDash((seconds) => {
  if (seconds === 0) return "0";
  if (seconds < 0.001) return `${round(seconds * 1e6)} µs`;
  return seconds < 1 ? `${round(seconds * 1e3)} ms` : `${round(seconds)} s`;
});

export const age = orDash((seconds) => {
  const [s, m, h, d] = [seconds % 60, (seconds / 60) % 60, (seconds / 3600) % 24, seconds / 86400].map(Math.floor);
  if (d) return `${d}d ${h}h`;
  if (h) return `${h}h ${m}m`;
  return m ? `${m}m ${s}s` : `${s}s`;
});

/** In the viewer's time zone. */
export const clock = (time) => new Date(time).toTimeString().slice(0, 8);
