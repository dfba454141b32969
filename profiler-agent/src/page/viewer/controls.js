// The filters, buttons and lines of text around the graphs.

const FILTER_NAMES = ["services", "containers", "processes", "PIDs", "threads"];

class Controls {
  /**
   * @param {View} view
   * @param {Source} source
   */
  constructor(view, source) {
    this.view = view;
    this.source = source;
    this.selects = FILTER_NAMES.map((_, index) => {
      const key = FILTER_KEYS[index];
      const select = document.createElement("select");
      select.name = select.ariaLabel = key;
      select.onchange = () => view.set({ [key]: select.value });
      return select;
    });
    this.trace = /** @type {HTMLInputElement} */ (one("#trace"));
    this.trace.before(...this.selects);
    this.trace.oninput = () => {
      // A whole traceparent header will do.
      const trace = /\b[0-9a-f]{32}\b/.exec(this.trace.value.toLowerCase())?.[0] ?? "";
      this.trace.ariaInvalid = String(!trace && Boolean(this.trace.value));
      if (trace !== view.get("trace")) view.set({ trace });
    };
    for (const [name, { label }] of Object.entries(LOOKS)) {
      const onclick = () => view.set({ type: name, zoom: "" });
      one("#types").append(make("button", { name, onclick }, label));
    }
    this.search = /** @type {HTMLInputElement} */ (one("#search"));
    this.search.oninput = () => view.set({ search: this.search.value }, false);
    addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target === this.search) return;
      event.preventDefault();
      this.search.focus();
      this.search.select();
    });

    one("#top-down").onclick = () => view.set({ inverted: "", zoom: "" });
    one("#inverted").onclick = () => view.set({ inverted: 1, zoom: "" });
    one("#unzoom").onclick = () => view.set({ zoom: "" });
    one("#whole").onclick = () => view.set({ range: "", base: "" });
    one("#theme").onclick = () => view.set({ theme: isDark() ? "light" : "dark" }, false);
    for (const button of every("#spans button")) {
      button.onclick = () => view.set({ last: button.dataset.last ?? "", range: "", base: "" });
    }
    const menu = one("#downloads");
    menu.addEventListener("keydown", (event) => {
      if (event.key === "Escape") menu.removeAttribute("open");
    });
    addEventListener("click", (event) => {
      if (event.target !== one("summary")) menu.removeAttribute("open");
    });
    for (const element of every("#spans, #downloads a")) {
      element.hidden = !(source instanceof Agent);
    }
  }

  showView() {
    const { view } = this;
    const press = (/** @type {HTMLElement} */ button, /** @type {unknown} */ isPressed) =>
      (button.ariaPressed = String(Boolean(isPressed)));
    press(one("#top-down"), !view.get("inverted"));
    press(one("#inverted"), view.get("inverted"));
    press(one("#compare"), view.span("base"));
    for (const button of every("#spans button"))
      press(button, button.dataset.last === view.get("last"));
    one("#unzoom").hidden = !view.get("zoom");
    one("#whole").hidden = !view.span("range");
    if (this.search.value !== view.get("search")) this.search.value = view.get("search");
    if (this.trace !== document.activeElement) {
      Object.assign(this.trace, { value: view.get("trace"), ariaInvalid: "false" });
    }
  }

  /** @param {Overview} overview */
  showOverview({ choices, oldest, end, coarsest, measure, measures }) {
    const { format, heading } = LOOKS[measure.name];
    one("#time h2").textContent = heading;
    for (const button of every("#types button")) {
      const name = button.getAttribute("name");
      button.hidden = !measures.some((known) => known.name === name);
      button.ariaPressed = String(name === measure.name);
    }
    one("#types").hidden = measures.every(({ name }) => name === measure.name);
    const traces = choices[FILTER_KEYS.indexOf("trace")];
    if (this.trace !== document.activeElement) {
      one("#traces").replaceChildren(...traces.map(([id, time]) => new Option(format(time), id)));
    }
    this.trace.hidden = !traces.length && !this.trace.value;

    this.selects.forEach((select, index) => {
      const chosen = this.view.get(select.name);
      select.classList.toggle("set", Boolean(chosen));
      // New options would close the list under the pointer.
      if (select === document.activeElement && select.value === chosen) return;
      const options = choices[index].map(
        ([value, time]) => new Option(`${value} · ${format(time)}`, value),
      );
      if (chosen && !options.some(({ value }) => value === chosen))
        options.push(new Option(chosen, chosen));
      select.replaceChildren(new Option(`All ${FILTER_NAMES[index]}`, ""), ...options);
      select.value = chosen;
      select.hidden = !options.length;
    });
    const held = `${formatLength(end - oldest)} since ${new Date(oldest).toLocaleString([], { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" })}`;
    const steps = coarsest > 1000 ? `, the older in steps of up to ${formatLength(coarsest)}` : "";
    one("#holding").textContent = end > oldest ? held + steps : "";
  }

  /** @param {Calls} calls */
  showCalls(calls) {
    const { graph, baseline, total, look } = calls;
    const [rate, baseRate] = [total.now, total.base].map((time) => formatRate(calls.rate(time)));
    const samples = (/** @type {Graph} */ { samples }, lead = ",") =>
      graph.period > 1 ? `${lead} ${samples.toLocaleString("en")} samples` : "";
    one("#summary").textContent = baseline
      ? `${look.heading} on average: ${baseRate} in the baseline, ${formatSpan(baseline)}` +
        `${samples(baseline)}, and ${rate} in ${formatSpan(graph)}${samples(graph)}.`
      : `${look.format(total.now)} of ${graph.measure.title} in ${formatSpan(graph)}: ` +
        `${rate} ${look.unit} on average${samples(graph, ", from")}.`;
    one("#summary").hidden = graph.to === 0;
    one("#caveat").textContent = calls.rareShare
      ? `${formatShare(calls.rareShare)} is in stacks that end early in [rare calls]: ` +
        "it counts for self times, but not for the totals of the calls left out."
      : "";
    one("#empty").hidden = width(total) > 0;
    one("#empty").textContent = graph.to
      ? "No samples match this range and these filters."
      : "Waiting for the first samples…";

    const used = calls.callables.filter(({ total, style }) => total.now && style.name !== "other");
    const styles = new Map(used.map(({ style }) => [style.name, styleColour(style)]));
    const changes = Object.entries({ less: -1, same: 0, more: 1 });
    const legend = baseline
      ? changes.map(([name, change]) => [name, changeColour(change)])
      : [...styles];
    one("#legend").replaceChildren(
      ...legend.map(([name, colour]) => make("span", {}, swatch(colour), name)),
    );
    this.offerDownloads(calls);
  }

  /** @param {Calls} calls */
  offerDownloads(calls) {
    const { source, view } = this;
    for (const link of every("#downloads a")) {
      const download = link.dataset.file ?? "";
      const href = source instanceof Agent ? source.url(download, view.query(calls.graph)) : "";
      Object.assign(link, { download, href });
    }
    one("#folded").onclick = () => {
      const href = URL.createObjectURL(new Blob(calls.folded()));
      make("a", { href, download: "profile.folded" }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    };
  }

  /**
   * @param {Calls} calls
   * @param {Set<Callable> | null} found
   */
  showMatches(calls, found) {
    const time = found ? calls.timeIn(found) : 0;
    const share = `${calls.look.format(time)}, ${formatShare(time / calls.total.now)}`;
    one("#matches").textContent = found && (time ? `${share} matches` : "No matches");
  }
}
