// The flame graph. It draws only the rows that are in sight, and boxes narrower than a
// pixel as one grey run.

const ROW_HEIGHT = 20;

/**
 * @typedef {object} Scene
 * @property {Calls} calls
 * @property {Box} zoom
 * @property {Set<Callable> | null} found What the search matches.
 * @property {Callable | undefined} chosen
 */

class Flame {
  /** @param {(box: Box) => void} onZoom */
  constructor(onZoom) {
    this.onZoom = onZoom;
    this.element = one("#flame");
    this.canvas = /** @type {HTMLCanvasElement} */ (one("canvas", this.element));
    /** @type {Scene | null} */
    this.scene = null;
    /** @type {{box: Box, x: number, width: number}[][]} */
    this.rows = [];
    /** @type {{depth: number, x: number, width: number}[]} */
    this.slivers = [];
    /** @type {Box | null} Where the keyboard is. */
    this.cursor = null;

    this.canvas.onpointermove = (event) => this.hover(event);
    this.canvas.onpointerleave = () => this.hover(null);
    this.canvas.onclick = (event) => {
      const box = this.boxUnder(event);
      if (box) onZoom((this.cursor = box));
      this.hover(null);
    };
    this.element.onkeydown = (event) => this.press(event);
    this.element.onscroll = this.element.onfocus = this.element.onblur = () => this.draw();
    new ResizeObserver(() => this.layOut()).observe(this.element);
  }

  /** @param {Scene} scene */
  show(scene) {
    const [path, zoomPath] = [this.cursor ? pathOf(this.cursor) : "", pathOf(scene.zoom)];
    const hasMoved = !this.scene || pathOf(this.scene.zoom) !== zoomPath;
    this.cursor = path.startsWith(zoomPath) ? boxAt(lineage(scene.zoom)[0], path) : scene.zoom;
    this.scene = scene;
    this.layOut();
    if (hasMoved) this.reveal(scene.zoom, 8);
    this.announce(this.cursor);
  }

  layOut() {
    if (!this.scene) return;
    const { zoom } = this.scene;
    const whole = this.canvas.clientWidth;
    const scale = whole / width(zoom);
    this.rows = width(zoom) ? lineage(zoom).map((box) => [{ box, x: 0, width: whole }]) : [];
    this.slivers = [];
    for (let above; (above = this.rows.at(-1))?.length;) {
      const row = [];
      for (const parent of above) {
        let [x, sliver] = [parent.x, 0];
        for (const box of parent.box.children()) {
          const pixels = width(box) * scale;
          if (pixels >= 1) row.push({ box, x, width: pixels });
          else if (!sliver) this.slivers.push({ depth: box.depth, x, width: 0 });
          sliver = pixels >= 1 ? 0 : (this.slivers[this.slivers.length - 1].width += pixels);
          x += pixels;
        }
      }
      this.rows.push(row);
    }
    one("div", this.element).style.height = `${this.rows.length * ROW_HEIGHT}px`;
    this.canvas.style.height = `${this.element.clientHeight - 4}px`;
    this.draw();
  }

  /** @param {Box} box */
  colour({ callable, now, base }) {
    if (this.scene?.calls.baseline) return changeColour((now - base) / (now + base));
    if (this.scene?.found?.has(callable)) return matchColour();
    return styleColour(callable.style, (parseInt(callable.id, 36) % 8) / 7);
  }

  draw() {
    if (!this.scene) return;
    const { zoom, found, chosen } = this.scene;
    const { context, height } = freshContext(this.canvas);
    const [text, accent] = ["text", "accent"].map(themeColour);
    const cursor = this.element.matches(":focus-visible") ? this.cursor : null;
    const top = this.element.scrollTop;
    const first = Math.floor(top / ROW_HEIGHT);
    context.fillStyle = themeColour("chart-rest");
    for (const { depth, x, width } of this.slivers) {
      if (width >= 2) context.fillRect(x, depth * ROW_HEIGHT - top, width - 1, ROW_HEIGHT - 1);
    }
    context.lineWidth = 2;
    for (const { box, x, width } of this.rows
      .slice(first, first + height / ROW_HEIGHT + 2)
      .flat()) {
      const y = box.depth * ROW_HEIGHT - top;
      const isFaint = found ? !found.has(box.callable) : box.depth < zoom.depth;
      const inner = width > 3 ? width - 1 : width;
      context.globalAlpha = isFaint ? 0.4 : 1;
      context.fillStyle = this.colour(box);
      context.fillRect(x, y, inner, ROW_HEIGHT - 1);
      if (width > 36) {
        context.globalAlpha = isFaint ? 0.75 : 1;
        context.fillStyle = text;
        context.fillText(
          Flame.fit(context, box.callable.name, width - 9),
          x + 4,
          y + ROW_HEIGHT / 2,
        );
      }
      if (box === cursor || box.callable === chosen) {
        context.globalAlpha = 1;
        context.strokeStyle = box === cursor ? text : accent;
        context.strokeRect(x + 1, y + 1, Math.max(inner - 2, 0), ROW_HEIGHT - 3);
      }
    }
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {string} name
   * @param {number} room
   */
  static fit(context, name, room) {
    let [text, length] = [name, name.length];
    for (let needed; length > 1 && (needed = context.measureText(text).width) > room;) {
      length = Math.min(length - 1, Math.floor((length * room) / needed));
      text = `${name.slice(0, length)}…`;
    }
    return text;
  }

  /**
   * A name, its figures and its origin.
   * @param {Box} box
   */
  describe({ callable, now, base, parent }) {
    const calls = this.scene?.calls;
    if (!calls || !(now + base)) return [];
    const figures = calls.baseline
      ? `${formatRate(calls.rate(base))} → ${formatRate(calls.rate(now))} ${calls.look.unit} ` +
        `(${formatChange(calls.rate(now - base))})`
      : `${calls.look.format(now)}, ${formatShare(now / calls.total.now)} of all`;
    const origin = [callable.style.name, callable.module].filter(Boolean).join(" in ");
    const rare = "stacks that are too rare to be kept whole";
    const isRare = callable === calls.callables[RARE];
    return [callable.name, figures, ...(parent ? [isRare ? rare : origin] : [])];
  }

  /** @param {Box} box */
  announce(box) {
    const hint = "Click a frame to zoom. Keys: arrows move, Enter zooms in, Escape zooms out.";
    one("#frame").textContent = box.parent ? this.describe(box).join(" · ") : hint;
  }

  /** @param {MouseEvent} event */
  boxUnder({ offsetX, offsetY }) {
    const row = this.rows[Math.floor((offsetY + this.element.scrollTop) / ROW_HEIGHT)];
    return row?.find(({ x, width }) => x <= offsetX && offsetX < x + width)?.box;
  }

  /** @param {PointerEvent | null} event */
  hover(event) {
    const [box, tip] = [event && this.boxUnder(event), one("#tip")];
    tip.hidden = !box;
    this.canvas.style.cursor = box ? "pointer" : "";
    if (!box || !event) return;
    const [name, figures, origin = ""] = this.describe(box);
    tip.replaceChildren(make("b", {}, name), make("p", {}, figures), make("small", {}, origin));
    const isLow = event.clientY + tip.offsetHeight + 24 > innerHeight;
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 24))}px`;
    tip.style.top = `${event.clientY + (isLow ? -tip.offsetHeight - 8 : 16)}px`;
  }

  /**
   * Scrolls until a box and so many rows below it are in sight.
   * @param {Box} box
   * @param {number} rowsBelow
   */
  reveal({ depth }, rowsBelow) {
    const least = (depth + rowsBelow + 1) * ROW_HEIGHT - this.canvas.clientHeight;
    this.element.scrollTop = Math.min(Math.max(this.element.scrollTop, least), depth * ROW_HEIGHT);
  }

  /** @param {KeyboardEvent} event */
  press(event) {
    const { cursor, scene } = this;
    if (!cursor || !scene || event.altKey) return;
    const boxes = (/** @type {number} */ depth) => (this.rows[depth] ?? []).map(({ box }) => box);
    const beside = (/** @type {number} */ distance) =>
      boxes(cursor.depth)[boxes(cursor.depth).indexOf(cursor) + distance];
    const below = boxes(cursor.depth + 1).filter((box) => box.parent === cursor);
    /** @type {Record<string, () => Box | null | void>} */
    const actions = {
      ArrowLeft: () => beside(-1),
      ArrowRight: () => beside(1),
      ArrowUp: () => cursor.parent,
      ArrowDown: () => below.sort((a, b) => width(b) - width(a))[0],
      Enter: () => this.onZoom(cursor),
      Backspace: () => this.onZoom(scene.zoom.parent ?? scene.zoom),
      Escape: () => this.onZoom(lineage(cursor)[0]),
    };
    if (!(event.key in actions)) return;
    event.preventDefault();
    const next = actions[event.key]();
    if (!next) return;
    this.cursor = next;
    this.reveal(next, 1);
    this.announce(next);
    this.draw();
  }
}
