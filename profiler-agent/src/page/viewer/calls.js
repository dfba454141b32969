// One tree of calls for a range and its baseline, and the sums that are read from it.

const ROOT = 0;
/** Its children say where the stacks that end in `[rare calls]` were running. */
const LEAVES = 1;
/** The function `[rare calls]`. */
const RARE = 1;

/** @param {Weight} weight */
function width({ now, base }) {
  return now + base;
}

class Calls {
  /**
   * The baseline is scaled to the length of the range.
   * @param {Graph} graph
   * @param {Graph | null} baseline
   */
  constructor(graph, baseline) {
    this.graph = graph;
    this.baseline = baseline;
    /** @type {Callable[]} */
    this.callables = [];
    this.parents = [ROOT, ROOT];
    this.calls = [0, RARE];

    const [callables, nodes] = [new Map(), new Map()];
    const places = [graph, baseline].map((one) =>
      one ? this.add(one.tree, callables, nodes) : [],
    );
    const scale = baseline ? (graph.to - graph.from) / Math.max(1, baseline.to - baseline.from) : 0;
    const [now, base] = [0, 0].map(() => new Float64Array(this.calls.length));
    places[0].forEach((node, index) => (now[node] += graph.weights[index]));
    places[1].forEach((node, index) => (base[node] += scale * (baseline?.weights[index] ?? 0)));

    /** Of the stacks that end in each node. */
    this.own = { now, base };
    this.totals = { now: this.sumUp(now), base: this.sumUp(base) };
    /** As `own`, but with the rare stacks at their leaves. */
    this.selves = { now: this.moveToLeaves(now), base: this.moveToLeaves(base) };
    this.firstChild = new Int32Array(now.length);
    this.nextSibling = new Int32Array(now.length);
    for (let node = LEAVES + 1; node < now.length; node++) {
      if (this.totals.now[node] + this.totals.base[node] === 0) continue;
      this.nextSibling[node] = this.firstChild[this.parents[node]];
      this.firstChild[this.parents[node]] = node;
    }
    this.sumCallables();
  }

  /**
   * Returns where the tree's nodes are in this one.
   * @param {Tree} tree
   * @param {Map<string, number>} callables
   * @param {Map<number, number>} nodes
   */
  add(tree, callables, nodes) {
    const numbers = tree.functions.map(([name, module, index]) => {
      const style = tree.styles[index];
      const key = `${style.name}\n${module}\n${name}`;
      if (!callables.has(key)) {
        const [self, total] = [0, 0].map(() => ({ now: 0, base: 0 }));
        callables.set(key, this.callables.length);
        this.callables.push({ name, module, style, id: hash(key).toString(36), self, total });
      }
      return callables.get(key) ?? 0;
    });
    const places = [ROOT, LEAVES];
    for (let index = LEAVES + 1; index < tree.calls.length; index++) {
      const [parent, call] = [places[tree.parents[index]], numbers[tree.calls[index]]];
      // One tree has no two nodes alike.
      let node = this.baseline ? nodes.get(parent * 2 ** 24 + call) : undefined;
      if (node === undefined) {
        node = this.calls.push(call) - 1;
        this.parents.push(parent);
        if (this.baseline) nodes.set(parent * 2 ** 24 + call, node);
      }
      places.push(node);
    }
    return places;
  }

  /** @param {Float64Array} own */
  sumUp(own) {
    const totals = own.slice();
    for (let node = own.length - 1; node > LEAVES; node--) {
      if (this.parents[node] === LEAVES) totals[node] = 0;
      totals[this.parents[node]] += totals[node];
    }
    return totals;
  }

  /** @param {Float64Array} own */
  moveToLeaves(own) {
    const selves = own.slice();
    for (let node = LEAVES + 1; node < own.length; node++) {
      if (this.parents[node] === LEAVES) selves[LEAVES] -= own[node];
      if (this.calls[node] !== RARE) continue;
      selves[LEAVES] += own[node];
      selves[node] = 0;
    }
    // Less than a nanosecond is what rounding has left.
    if (selves[LEAVES] < 1) selves[LEAVES] = 0;
    return selves;
  }

  /**
   * Visits each node, and tells whether no call above it is of the same function.
   * @param {(node: number, isOutermost: boolean) => void} enter
   * @param {(node: number) => void} leave
   */
  walk(enter, leave = () => {}) {
    const depths = new Int32Array(this.callables.length);
    const pending = [ROOT];
    for (let node; (node = pending.pop()) !== undefined;) {
      if (node < 0) {
        depths[this.calls[~node]]--;
        leave(~node);
        continue;
      }
      enter(node, depths[this.calls[node]]++ === 0);
      pending.push(~node);
      for (let child = this.firstChild[node]; child; child = this.nextSibling[child]) {
        pending.push(child);
      }
    }
  }

  /**
   * @param {Weight} sum
   * @param {{now: Float64Array, base: Float64Array}} weights
   * @param {number} node
   */
  static addTo(sum, weights, node) {
    sum.now += weights.now[node];
    sum.base += weights.base[node];
  }

  sumCallables() {
    const { callables, calls } = this;
    calls.forEach((call, node) => Calls.addTo(callables[call].self, this.selves, node));
    this.walk((node, isOutermost) => {
      if (isOutermost) Calls.addTo(callables[calls[node]].total, this.totals, node);
    });
    for (const { self, total } of callables) {
      total.now = Math.max(total.now, self.now);
      total.base = Math.max(total.base, self.base);
    }
  }

  get total() {
    return this.callables[0].total;
  }

  /** The share of the range's time that is in stacks which are not whole. */
  get rareShare() {
    return this.callables[RARE].total.now / (this.total.now || 1);
  }

  get look() {
    return LOOKS[this.graph.measure.name];
  }

  /**
   * A weight's average over the range, such as the CPUs that it keeps busy.
   * @param {number} weight
   */
  rate(weight) {
    return weight / this.look.scale / Math.max(1, this.graph.to - this.graph.from);
  }

  /**
   * The time of the stacks in which each function calls this one, or is called by it. A stack
   * counts once for each, however often it recurses.
   * @param {Callable} callable
   */
  neighbours(callable) {
    const call = this.callables.indexOf(callable);
    return [true, false].map((wantsCallers) => {
      /** @type {Map<Callable, Weight & {depth: number}>} */
      const sums = new Map();
      const sumAt = (/** @type {number} */ node) => {
        const [caller, callee] = [this.calls[this.parents[node]], this.calls[node]];
        if (caller === 0 || (wantsCallers ? callee : caller) !== call) return null;
        const other = this.callables[wantsCallers ? caller : callee];
        if (!sums.has(other)) sums.set(other, { now: 0, base: 0, depth: 0 });
        return sums.get(other);
      };
      const enter = (/** @type {number} */ node) => {
        const sum = sumAt(node);
        if (sum && sum.depth++ === 0) Calls.addTo(sum, this.totals, node);
      };
      this.walk(enter, (node) => {
        const sum = sumAt(node);
        if (sum) sum.depth--;
      });
      return [...sums].sort((a, b) => width(b[1]) - width(a[1]));
    });
  }

  /**
   * The range's time in stacks that hold one of these.
   * @param {Set<Callable>} found
   */
  timeIn(found) {
    const isFound = this.callables.map((callable) => found.has(callable));
    const isBelow = new Uint8Array(this.calls.length);
    let time = 0;
    for (let node = LEAVES + 1; node < isBelow.length; node++) {
      isBelow[node] = isBelow[this.parents[node]] | Number(isFound[this.calls[node]]);
      if (isBelow[node] > isBelow[this.parents[node]]) time += this.totals.now[node];
    }
    const inLeaves = [...found].reduce((sum, { self }) => sum + self.now, 0);
    return Math.max(time, inLeaves);
  }

  /** The range as folded stacks, line by line. */
  folded() {
    const fields = this.callables.map(
      ({ name, style }) => name.replaceAll(";", ":") + (style.name === "kernel" ? "_[k]" : ""),
    );
    const [path, lines] = /** @type {string[][]} */ ([[], []]);
    const enter = (/** @type {number} */ node) => {
      path.push(fields[this.calls[node]]);
      const count = Math.round(this.own.now[node] / this.graph.period);
      if (count) lines.push(`${path.slice(1).join(";")} ${count}\n`);
    };
    this.walk(enter, () => path.pop());
    return lines;
  }
}
