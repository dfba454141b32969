// The table of functions, and the callers and callees of the one that is chosen.

/** The search finds the others. */
const MAX_ROWS = 200;

/**
 * @typedef {object} Column
 * @property {string} key
 * @property {string} title
 * @property {(callable: Callable) => number} value
 * @property {(calls: Calls, value: number) => HTMLElement} cell
 */

/** @type {Column["cell"]} */
function timeCell(calls, time) {
  const share = time / (calls.total.now || 1);
  const cell = make("td", { className: "time" });
  if (time) cell.append(calls.look.format(time), " ", make("small", {}, formatShare(share)));
  return cell;
}

/** @type {Column["cell"]} */
function changeCell(calls, change) {
  const className = change > 0 ? "more" : "less";
  return make("td", { className }, Math.abs(change) < 1 ? "" : formatChange(calls.rate(change)));
}

/** @type {Column["cell"]} */
function rateCell(calls, time) {
  return make("td", {}, time ? formatRate(calls.rate(time)) : "");
}

/** @type {Column[]} */
const COLUMNS = [
  { key: "self", title: "Self", value: ({ self }) => self.now, cell: timeCell },
  { key: "total", title: "Total", value: ({ total }) => total.now, cell: timeCell },
];

/** @type {Column[]} */
const COMPARING_COLUMNS = [
  { key: "self", title: "Δ self", value: ({ self }) => self.now - self.base, cell: changeCell },
  {
    key: "total",
    title: "Δ total",
    value: ({ total }) => total.now - total.base,
    cell: changeCell,
  },
  { key: "now", title: "Total", value: ({ total }) => total.now, cell: rateCell },
];

class FunctionTable {
  /** @param {View} view */
  constructor(view) {
    this.view = view;
    one("#unchoose").onclick = () => view.set({ function: "" });
    one("#side").onkeydown = (event) => {
      const row = /** @type {HTMLElement} */ (event.target).closest("tr");
      const next = { ArrowDown: row?.nextElementSibling, ArrowUp: row?.previousElementSibling };
      if (event.key === "Escape") view.set({ function: "" });
      if (event.key !== "ArrowDown" && event.key !== "ArrowUp") return;
      event.preventDefault();
      next[event.key]?.querySelector("button")?.focus();
    };
  }

  /**
   * @param {Callable} callable
   * @param {boolean} isTabStop
   * @param {HTMLElement[]} cells
   */
  row({ name, module, style, id }, isTabStop, cells) {
    const properties = { name: id, title: `${name}\n${module}`, tabIndex: isTabStop ? 0 : -1 };
    const origin = make("small", {}, name.startsWith(`${module}+`) ? "" : module);
    const button = make("button", properties, swatch(styleColour(style)), name, " ", origin);
    const onclick = () => this.view.set({ function: id });
    return make("tr", { onclick }, make("td", {}, button), ...cells);
  }

  /**
   * @param {Calls} calls
   * @param {Set<Callable> | null} found
   * @param {Callable | undefined} chosen
   */
  show(calls, found, chosen) {
    const columns = calls.baseline ? COMPARING_COLUMNS : COLUMNS;
    const [wanted, direction] = this.view.get("sort").split("-");
    const column = wanted === "name" ? null : (columns.find((c) => c.key === wanted) ?? columns[0]);
    const sign = direction === "reversed" ? -1 : 1;
    const functions = calls.callables.filter(
      (callable, index) =>
        index > 0 &&
        callable.style.name !== "process" &&
        width(callable.total) > 0 &&
        (!found || found.has(callable)),
    );
    /** @type {(a: Callable, b: Callable) => number} */
    const order = column
      ? (a, b) => Math.abs(column.value(b)) - Math.abs(column.value(a)) || b.total.now - a.total.now
      : (a, b) => (a.name < b.name ? -1 : 1);
    const shown = functions.sort((a, b) => sign * order(a, b)).slice(0, MAX_ROWS);

    const first = {
      key: "name",
      title: calls.baseline ? `Function, in ${calls.look.unit}` : "Function",
    };
    const heads = [first, ...columns].map(({ key, title }) => {
      const isSorted = key === (column?.key ?? "name");
      const onclick = () => this.view.set({ sort: isSorted && sign > 0 ? `${key}-reversed` : key });
      const ariaSort = sign > 0 === Boolean(column) ? "descending" : "ascending";
      return make(
        "th",
        isSorted ? { ariaSort } : {},
        make("button", { name: key, onclick }, title),
      );
    });
    const rows = shown.map((callable, index) => {
      const cells = columns.map(({ cell, value }) => cell(calls, value(callable)));
      const row = this.row(callable, index === 0, cells);
      return Object.assign(row, { ariaCurrent: callable === chosen ? "true" : null });
    });
    const rest = functions.length - shown.length;
    const more = make(
      "td",
      { colSpan: heads.length, className: "dim" },
      `${rest} more: search finds them`,
    );
    const foot = make("tfoot", { hidden: !rest }, make("tr", {}, more));
    const head = make("thead", {}, make("tr", {}, ...heads));
    refill(one("#functions table"), head, make("tbody", {}, ...rows), foot);
    this.showNeighbours(calls, chosen);
  }

  /**
   * @param {Calls} calls
   * @param {Callable | undefined} chosen
   */
  showNeighbours(calls, chosen) {
    one("#neighbours").hidden = !chosen;
    if (!chosen) return;
    Object.assign(one("#chosen"), { textContent: chosen.name, title: chosen.name });
    calls.neighbours(chosen).forEach((neighbours, index) => {
      const title = ["Callers", "Callees"][index];
      const rows = neighbours.slice(0, MAX_ROWS).map(([callable, { now, base }], place) => {
        const cell = calls.baseline ? changeCell(calls, now - base) : timeCell(calls, now);
        return this.row(callable, place === 0, [cell]);
      });
      const none = make("tr", {}, make("td", { className: "dim" }, "None"));
      const heads = [title, calls.baseline ? `Δ ${calls.look.unit}` : calls.look.column].map(
        (text) => make("th", {}, text),
      );
      const head = make("thead", {}, make("tr", {}, ...heads));
      const body = make("tbody", {}, ...(rows.length ? rows : [none]));
      refill(one(`#${title.toLowerCase()}`), head, body);
    });
  }
}
