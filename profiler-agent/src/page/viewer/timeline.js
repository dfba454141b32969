// The weight over time, on which a range is chosen by dragging or with the arrow keys.

/** For the times below the columns, and for the labels above them. */
const MARGIN = 18;
/** In seconds. */
const TICKS = [
  0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 10800, 43200,
];

class Timeline {
  /**
   * @param {HTMLElement} element
   * @param {(span: Span | null, isStep: boolean) => void} onChoose
   */
  constructor(element, onChoose) {
    this.element = element;
    this.onChoose = onChoose;
    /** @type {Overview | null} */
    this.overview = null;
    /** @type {Span | null} */
    this.span = null;
    this.title = "";
    /** @type {{anchor: number, x: number, hasMoved: boolean} | null} */
    this.drag = null;

    this.canvas = make("canvas");
    this.caption = make("span", { className: "caption" });
    this.handles = [0, 1].map((side) =>
      make("div", { role: "slider", tabIndex: 0, onkeydown: (event) => this.nudge(side, event) }),
    );
    this.range = make("div", { className: "range" }, ...this.handles);
    element.append(this.canvas, this.range, this.caption);
    element.onpointerdown = (event) => this.startDrag(event);
    element.onpointermove = (event) => this.moveDrag(event);
    element.onpointerup = () => this.endDrag();
    element.onpointercancel = () => (this.drag = null);
    new ResizeObserver(() => this.draw()).observe(element);
  }

  /**
   * @param {Overview} overview
   * @param {Span | null} span
   * @param {string} title
   */
  show(overview, span, title) {
    if (this.drag) return;
    Object.assign(this, { overview, span, title });
    this.draw();
  }

  get whole() {
    return { from: this.overview?.start ?? 0, to: this.overview?.end ?? 0 };
  }

  /** @param {number} time */
  fraction(time) {
    const { from, to } = this.whole;
    return Math.min(Math.max((time - from) / (to - from || 1), 0), 1);
  }

  /**
   * The nearest time on the timeline at which a slice starts.
   * @param {number} time
   */
  snap(time) {
    const grain = Math.min(this.overview?.step ?? 1, 1000);
    return Math.min(Math.max(Math.round(time / grain) * grain, this.whole.from), this.whole.to);
  }

  /** @param {PointerEvent} event */
  timeAt(event) {
    const [{ left, width }, { from, to }] = [this.element.getBoundingClientRect(), this.whole];
    return this.snap(from + ((event.clientX - left) / width) * (to - from));
  }

  /** @param {PointerEvent} event */
  startDrag(event) {
    if (event.button !== 0) return;
    const side = this.handles.findIndex((handle) => handle === event.target);
    const otherEdge = this.span && [this.span.to, this.span.from][side];
    this.drag = { anchor: otherEdge ?? this.timeAt(event), x: event.clientX, hasMoved: false };
    this.element.setPointerCapture(event.pointerId);
  }

  /** @param {PointerEvent} event */
  moveDrag(event) {
    if (!this.drag) return;
    this.drag.hasMoved ||= Math.abs(event.clientX - this.drag.x) > 3;
    const times = [this.drag.anchor, this.timeAt(event)];
    if (this.drag.hasMoved) this.span = { from: Math.min(...times), to: Math.max(...times) };
    this.drawRange();
  }

  endDrag() {
    const { drag, span } = this;
    this.drag = null;
    if (drag) this.onChoose(drag.hasMoved && span && span.from < span.to ? span : null, true);
  }

  /**
   * @param {number} side
   * @param {KeyboardEvent} event
   */
  nudge(side, event) {
    /** @type {Record<string, number>} */
    const moves = { ArrowLeft: -1, ArrowRight: 1, PageDown: -10, PageUp: 10, Home: -1e6, End: 1e6 };
    if (event.key === "Escape") this.onChoose(null, true);
    if (!(event.key in moves) || !this.overview || event.altKey) return;
    event.preventDefault();
    const { from, to } = this.span ?? this.whole;
    const distance = moves[event.key] * (event.shiftKey ? 10 : 1) * this.overview.step;
    const edge = this.snap((side ? to : from) + distance);
    const span = side ? { from, to: edge } : { from: edge, to };
    if (span.from < span.to) this.onChoose((this.span = span), false);
  }

  drawRange() {
    const span = this.span ?? this.whole;
    this.range.classList.toggle("whole", !this.span);
    this.range.style.left = `${100 * this.fraction(span.from)}%`;
    this.range.style.right = `${100 - 100 * this.fraction(span.to)}%`;
    this.caption.textContent = this.span
      ? `${this.title} ${formatSpan(span)}`
      : "Drag to choose a range";
    [span.from, span.to].forEach((time, side) =>
      Object.assign(this.handles[side], {
        ariaLabel: `${this.title} ${side ? "end" : "start"}`,
        ariaValueNow: (100 * this.fraction(time)).toFixed(1),
        ariaValueText: formatClock(time),
      }),
    );
  }

  draw() {
    if (!this.overview) return;
    const { start, end, step, all, chosen, measure } = this.overview;
    const look = LOOKS[measure.name];
    const { context, width, height } = freshContext(this.canvas);
    const floor = height - MARGIN;
    const edge = (/** @type {number} */ column) =>
      Math.min(Math.max((Math.floor(start / step) + column) * step, start), end);
    // A few samples in a sliver of a column would look like a spike.
    const rate = (/** @type {number} */ weight, /** @type {number} */ column) =>
      weight / look.scale / Math.max(edge(column + 1) - edge(column), step / 2);
    const [ofAll, ofChosen] = [all, chosen].map((weights) => Math.max(0.01, ...weights.map(rate)));
    // What the filter leaves must not vanish beside the rest.
    const most = Math.min(ofAll, 2 * ofChosen);
    const unit = 10 ** Math.floor(Math.log10(most)) / 2;
    const top = Math.ceil(most / unit) * unit;
    const y = (/** @type {number} */ level) => floor - ((floor - MARGIN) * level) / top;

    for (const [weights, colour] of /** @type {const} */ ([
      [all, "chart-rest"],
      [chosen, "chart"],
    ])) {
      context.fillStyle = themeColour(colour);
      weights.forEach((weight, column) => {
        const [left, right] = [0, 1].map((side) =>
          Math.round(width * this.fraction(edge(column + side))),
        );
        const level = y(Math.min(rate(weight, column), top));
        context.fillRect(left, level, right - left - (right - left > 5 ? 1 : 0), floor - level);
      });
    }

    context.fillStyle = themeColour("line");
    context.fillRect(0, floor, width, 1);
    context.fillRect(0, Math.round(y(top)), width, 1);
    const label = `${Number(top.toPrecision(2))} ${top === 1 ? look.unit.replace(/\Bs$/, "") : look.unit}`;
    context.fillStyle = themeColour("dim");
    context.fillText(label, 0, MARGIN / 2);
    context.textAlign = "center";
    const tick =
      1000 * (TICKS.find((length) => (length * 1000 * width) / (end - start) > 110) ?? 864e3);
    for (let time = Math.ceil(start / tick) * tick; time < end; time += tick) {
      const x = Math.round(width * this.fraction(time));
      context.fillRect(x, floor, 1, 3);
      if (x > 40 && x < width - 40) context.fillText(formatClock(time, tick < 1000), x, floor + 11);
    }
    this.drawRange();
  }
}
