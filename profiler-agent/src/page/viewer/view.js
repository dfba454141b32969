// What is shown. All of it lives in the URL's fragment, so links, reloads and Back just work.

const FILTER_KEYS = ["service", "container", "process", "pid", "thread", "trace"];
/** All that chooses samples, but for their time. */
const QUERY_KEYS = ["type", ...FILTER_KEYS];

class View {
  /** @param {() => void} onChange */
  constructor(onChange) {
    this.onChange = onChange;
    addEventListener("hashchange", onChange);
  }

  /** @param {string} key */
  get(key) {
    return new URLSearchParams(location.hash.slice(1)).get(key) ?? "";
  }

  /**
   * @param {Record<string, string | number>} changes An empty value removes its key.
   * @param {boolean} isStep Whether Back undoes it.
   */
  set(changes, isStep = true) {
    const values = new URLSearchParams(location.hash.slice(1));
    for (const [key, value] of Object.entries(changes)) {
      if (value === "") values.delete(key);
      else values.set(key, String(value));
    }
    history[isStep ? "pushState" : "replaceState"](null, "", `#${values}`);
    this.onChange();
  }

  /**
   * @param {"range" | "base"} key
   * @returns {Span | null}
   */
  span(key) {
    const [, from, to] = (/^(\d{1,15})-(\d{1,15})$/.exec(this.get(key)) ?? []).map(Number);
    return from < to ? { from, to } : null;
  }

  /** @param {Span | null} span */
  static spanText(span) {
    return span ? `${Math.round(span.from)}-${Math.round(span.to)}` : "";
  }

  /**
   * @param {Span | null} span
   * @returns {Query}
   */
  query(span) {
    const filter = QUERY_KEYS.map((key) => [key, this.get(key)]);
    const range = span ? { from: String(span.from), to: String(span.to) } : {};
    return { ...Object.fromEntries(filter.filter(([, value]) => value)), ...range };
  }

  /**
   * Text, or a /regular expression/, in any case. Null with no search.
   * @returns {((name: string) => boolean) | null}
   */
  matcher() {
    const text = this.get("search").trim();
    try {
      const pattern = /^\/(.+)\/$/.exec(text)?.[1];
      const expression = pattern && new RegExp(pattern, "i");
      if (expression) return (name) => expression.test(name);
    } catch {
      // It is still being typed.
    }
    const lower = text.toLowerCase();
    return text ? (name) => name.toLowerCase().includes(lower) : null;
  }
}
