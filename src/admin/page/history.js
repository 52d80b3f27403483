// Turns successive readings of /status.json into rates, and keeps the last minutes of them.

export const SPAN = 300_000;
/** Rates are taken over this many readings, since sinks confirm in bursts. */
const WINDOW = 5;

const sum = (counts) => Object.values(counts ?? {}).reduce((total, count) => total + count, 0);

/** `buckets` is [bound, count up to it]. Within a bucket, requests are taken to be spread evenly. */
function quantile(buckets, share) {
  const rank = share * buckets.at(-1)[1];
  if (!rank) return NaN;
  const index = buckets.findIndex(([, count]) => count >= rank);
  const [[low, below], [high, upTo]] = [buckets[index - 1] ?? [0, 0], buckets[index]];
  return high === null ? low : low + ((high - low) * (rank - below)) / (upTo - below);
}

function measure(status, base) {
  const seconds = status.counted_seconds - base.counted_seconds;
  const rate = (read) => Math.max(0, (read(status) ?? 0) - (read(base) ?? 0)) / seconds;
  const each = (group, read) => new Map(Object.keys(status[group]).map((name) => [name, read(name)]));
  const buckets = status.request_duration_seconds.map(([bound, count], index) => [
    bound,
    count - (base.request_duration_seconds[index]?.[1] ?? 0),
  ]);
  return {
    accepted: rate((s) => s.events_accepted_total),
    rejected: rate((s) => sum(s.events_rejected_total)),
    refused: rate((s) => sum(s.requests_refused_total)),
    requests: rate((s) => sum(s.requests_total)),
    p50: quantile(buckets, 0.5),
    p99: quantile(buckets, 0.99),
    backlog: each("sinks", (name) => status.sinks[name].backlog_records),
    delivered: each("sinks", (name) => rate((s) => s.sinks?.[name]?.delivered_total)),
    sent: each("sources", (name) => rate((s) => s.sources?.[name]?.accepted_total)),
    limited: each("sources", (name) => rate((s) => s.sources?.[name]?.limited_total)),
    served: each("pools", (name) => rate((s) => s.pools?.[name]?.requests_total)),
  };
}

export class History {
  /** Oldest first. One with only a `time` is a poll that failed. */
  samples = [];
  #readings = [];

  add(status) {
    const last = this.#readings.at(-1);
    const isRestart = Boolean(last) && (status.pid !== last.pid || status.uptime_seconds < last.uptime_seconds);
    // The counters go on through a reload, and start from zero after a crash or a stop.
    if (isRestart && status.counted_since !== last.counted_since) this.#readings = [];
    const sample = { ...measure(status, this.#readings[0] ?? status), isRestart };
    this.#readings = [...this.#readings, status].slice(-WINDOW);
    return this.#keep(sample);
  }

  addGap() {
    this.#keep({});
  }

  #keep(sample) {
    const time = Date.now();
    this.samples = this.samples.filter((old) => old.time >= time - SPAN && old.time < time);
    this.samples.push({ ...sample, time });
    return sample;
  }
}
