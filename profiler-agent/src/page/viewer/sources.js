// Where the data comes from: the agent, or the document itself.

/** @implements {Source} */
class Agent {
  /**
   * @param {string} path
   * @param {Query} query
   */
  url(path, query) {
    const token = new URLSearchParams(location.search).get("token");
    return `api/${path}?${new URLSearchParams(token ? { ...query, token } : query)}`;
  }

  /**
   * @param {string} path
   * @param {Query} query
   */
  async ask(path, query) {
    const answer = await fetch(this.url(path, query)).catch(() => null);
    if (!answer) throw new Error("The agent does not answer. This is what it last sent.");
    if (answer.status === 401) throw new Error("The token has changed. Open the agent's new link.");
    if (!answer.ok) throw new Error(`The agent says: ${await answer.text()}`);
    return answer.json();
  }

  /** @param {Query} query */
  overview(query) {
    return this.ask("overview", query);
  }

  /** @param {Query} query */
  graph(query) {
    return this.ask("graph", query);
  }
}

/**
 * Answers from a recording what the agent would from its history.
 * @implements {Source}
 */
class Recorded {
  /** @param {Recording} recording */
  constructor(recording) {
    this.recording = recording;
  }

  /**
   * For each source, the keys in which it differs from the filter.
   * @param {Query} query
   */
  misses(query) {
    return this.recording.sources.map((labels) =>
      FILTER_KEYS.filter((key, index) => query[key] && query[key] !== labels[index]),
    );
  }

  /** @param {Query} query */
  measure(query) {
    const { measures } = this.recording;
    return measures.find(({ name }) => name === query.type) ?? measures[0];
  }

  /**
   * Visits the rows that count for the timeline, and the others with `isStack` false.
   * @param {Query} query
   * @param {(row: {source: number, node: number, weight: number, start: number},
   *   inRange: boolean, isStack: boolean) => void} visit
   */
  eachRow(query, visit) {
    const { slices, tree } = this.recording;
    const { types } = this.measure(query);
    for (const [{ start, end, type, period }, rows] of slices) {
      if (!types.includes(type)) continue;
      const inRange = start < Number(query.to ?? Infinity) && end > Number(query.from ?? 0);
      for (let index = 0; index < rows.length; index += 3) {
        const [source, node, weight] = [rows[index], rows[index + 1], rows[index + 2] * period];
        visit({ source, node, weight, start }, inRange, tree.parents[node] !== LEAVES);
      }
    }
  }

  get step() {
    const first = this.recording.slices.at(0)?.[0];
    return first ? first.end - first.start : 1000;
  }

  /** @param {Query} query */
  async overview(query) {
    const { step, recording } = this;
    const { start, end, sources } = recording;
    const [misses, first] = [this.misses(query), Math.floor(start / step)];
    const [all, chosen] = [0, 0].map(() => Array(Math.ceil(end / step) - first).fill(0));
    const sums = FILTER_KEYS.map(() => /** @type {Map<string, number>} */ (new Map()));
    this.eachRow(query, ({ source, weight, start }, inRange, isStack) => {
      if (!isStack) return;
      all[start / step - first] += weight;
      chosen[start / step - first] += misses[source].length ? 0 : weight;
      sources[source].forEach((value, index) => {
        if (inRange && value && misses[source].every((key) => key === FILTER_KEYS[index])) {
          sums[index].set(value, (sums[index].get(value) ?? 0) + weight);
        }
      });
    });
    const choices = sums.map((values) => [...values].sort((a, b) => b[1] - a[1]));
    const [measure, measures] = [this.measure(query), recording.measures];
    return {
      measure,
      measures,
      start,
      end,
      oldest: start,
      coarsest: 0,
      step,
      all,
      chosen,
      choices,
    };
  }

  /** @param {Query} query */
  async graph(query) {
    const { step, recording } = this;
    const { tree, start, end } = recording;
    const [misses, weights] = [this.misses(query), new Float64Array(tree.parents.length)];
    const measure = this.measure(query);
    const period =
      recording.slices.find(([{ type }]) => type === "cpu" && type === measure.name)?.[0].period ??
      1;
    let samples = 0;
    this.eachRow(query, ({ source, node, weight }, inRange, isStack) => {
      if (!inRange || misses[source].length) return;
      weights[node] += weight;
      samples += isStack ? weight / period : 0;
    });
    const clamp = (/** @type {number} */ time) => Math.min(Math.max(time, start), end);
    const from = clamp(Math.floor(Number(query.from ?? start) / step) * step);
    const to = clamp(Math.ceil(Number(query.to ?? end) / step) * step);
    return { measure, tree, weights, from, to, samples, period };
  }
}

/**
 * @param {Content} content
 * @returns {Source}
 */
function sourceOf(content) {
  if (content.kind === "live") return new Agent();
  if (content.kind === "recording") return new Recorded(content.data);
  return { overview: async () => null, graph: async () => content.data };
}
