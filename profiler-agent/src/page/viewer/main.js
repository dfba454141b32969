// Wires the parts together: the view says what to load, and each change redraws what depends on it.

const POLL_INTERVAL = 5000;
/** Opening the page has ended the agent's window, which is on its way. */
const FIRST_POLL_INTERVAL = 700;

/**
 * Runs a function again only when its arguments have changed.
 * @template {unknown[]} Inputs
 * @template Result
 * @param {(...inputs: Inputs) => Result} compute
 * @returns {(...inputs: Inputs) => Result}
 */
function remembered(compute) {
  /** @type {{inputs: Inputs, result: Result} | undefined} */
  let last;
  return (...inputs) => {
    if (!last || last.inputs.some((input, index) => input !== inputs[index])) {
      last = { inputs, result: compute(...inputs) };
    }
    return last.result;
  };
}

/**
 * The range, and one as long before or else after it. With no room for that, the range's halves.
 * @param {Span | null} range
 * @param {Overview} overview
 */
function firstComparison(range, { start, end, step }) {
  const { from, to } = range ?? { from: start, to: end };
  const length = to - from;
  if (from - start >= length / 2)
    return [
      { from, to },
      { from: Math.max(start, from - length), to: from },
    ];
  if (end - to >= length / 2)
    return [
      { from, to },
      { from: to, to: Math.min(end, to + length) },
    ];
  const middle = length > 2 * step ? Math.round((from + to) / 2 / step) * step : (from + to) / 2;
  return [
    { from: middle, to },
    { from, to: middle },
  ];
}

class Viewer {
  /** @param {Source} source */
  constructor(source) {
    const view = (this.view = new View(() => this.update()));
    this.source = source;
    this.controls = new Controls(view, source);
    this.table = new FunctionTable(view);
    this.flame = new Flame((box) => view.set({ zoom: pathOf(box) }));
    const timeline = (/** @type {string} */ selector, /** @type {string} */ key) =>
      new Timeline(one(selector), (span, isStep) =>
        // A stray click must not end the comparison.
        span || key !== "base" ? view.set({ [key]: View.spanText(span) }, isStep) : this.draw(),
      );
    this.timelines = {
      range: timeline("#timeline", "range"),
      base: timeline("#base-timeline", "base"),
    };
    /** @type {Overview | null} */
    this.overview = null;
    /** @type {Calls | null} */
    this.calls = null;
    /** The queries that `calls` answers, and what the view asked for when it was last loaded. */
    this.loaded = { queries: "", wish: "" };
    this.isLoading = false;

    const table = this.table;
    this.root = remembered((/** @type {Calls} */ calls, /** @type {string} */ isInverted) =>
      isInverted ? inverted(calls) : topDown(calls),
    );
    this.search = remembered((/** @type {Calls} */ calls, /** @type {string} */ _text) => {
      const matches = view.matcher();
      const found =
        matches && new Set(calls.callables.slice(1).filter(({ name }) => matches(name)));
      this.controls.showMatches(calls, found);
      return found;
    });
    /** @type {(calls: Calls, found: Set<Callable> | null, chosen: Callable | undefined, look: string) => void} */
    this.showAround = remembered((calls, found, chosen, _look) => {
      this.controls.showCalls(calls);
      table.show(calls, found, chosen);
    });

    one("#compare").onclick = () => {
      if (view.span("base") || !this.overview) return view.set({ base: "" });
      const [range, base] = firstComparison(view.span("range"), this.overview).map(View.spanText);
      view.set({ range, base });
    };
    this.prefersDark = matchMedia("(prefers-color-scheme: dark)");
    this.prefersDark.onchange = () => this.update();
    this.update();
    if (source instanceof Agent) this.poll(FIRST_POLL_INTERVAL);
  }

  /** @param {number} delay */
  poll(delay) {
    const again = () => {
      if (!document.hidden) this.load();
      this.poll(this.overview?.end ? POLL_INTERVAL : FIRST_POLL_INTERVAL);
    };
    setTimeout(again, delay);
  }

  get wish() {
    return JSON.stringify(
      ["range", "base", "last", ...QUERY_KEYS].map((key) => this.view.get(key)),
    );
  }

  update() {
    const theme = this.view.get("theme") || (this.prefersDark.matches ? "dark" : "light");
    document.documentElement.dataset.theme = theme;
    this.controls.showView();
    if (this.wish !== this.loaded.wish) {
      document.body.ariaBusy = "true";
      this.load();
    }
    this.draw();
  }

  /** One load is under way at a time, and goes on until it has what the view asks for. */
  async load() {
    if (this.isLoading) return;
    this.isLoading = true;
    do {
      this.loaded.wish = this.wish;
      const problem = await this.fetch().catch((/** @type {Error} */ error) => error.message);
      Object.assign(one("#problem"), { hidden: !problem, textContent: problem ?? "" });
      this.draw();
    } while (this.wish !== this.loaded.wish);
    this.isLoading = false;
    document.body.ariaBusy = "false";
  }

  async fetch() {
    const { view, source } = this;
    const [range, base] = [view.span("range"), view.span("base")];
    const overview = await source.overview({ ...view.query(range), last: view.get("last") });
    const spans = overview ? [range ?? { from: overview.start, to: overview.end }, base] : [null];
    const [query, baseQuery] = spans.map((span, index) =>
      span || !index ? { ...view.query(span), type: overview?.measure.name ?? "" } : null,
    );
    const queries = JSON.stringify([query, baseQuery]);
    if (queries !== this.loaded.queries) {
      const graphs = [source.graph(query ?? {}), baseQuery ? source.graph(baseQuery) : null];
      const [graph, baseline] = await Promise.all(graphs);
      this.calls = graph && new Calls(graph, baseline);
      this.loaded.queries = queries;
    }
    this.overview = overview;
    for (const element of every("#time, #filters")) element.hidden = !overview;
    if (overview) this.controls.showOverview(overview);
  }

  draw() {
    const { view, calls, overview, timelines } = this;
    document.body.classList.toggle("comparing", Boolean(calls?.baseline));
    timelines.base.element.hidden = !view.span("base");
    if (overview) {
      timelines.base.show(overview, view.span("base"), "Baseline");
      timelines.range.show(overview, view.span("range"), view.span("base") ? "Compared" : "Range");
    }
    if (!calls) return;
    const found = this.search(calls, view.get("search"));
    const chosenId = view.get("function");
    const chosen = calls.callables.find(({ id }) => id === chosenId);
    this.showAround(calls, found, chosen, `${view.get("sort")} ${isDark()}`);
    const zoom = boxAt(this.root(calls, view.get("inverted")), view.get("zoom"));
    this.flame.show({ calls, zoom, found, chosen });
  }
}

{
  /** @type {[string, Content]} */
  const [host, content] = JSON.parse(one("#content").textContent ?? "");
  one("#host").textContent = host;
  document.title = `${host} · profiler-agent`;
  new Viewer(sourceOf(content));
}
