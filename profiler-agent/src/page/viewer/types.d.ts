// What the agent sends. Times are milliseconds since 1970, and weights nanoseconds or bytes.

/** What weights add up to, and the sample types that count for it. */
interface Measure {
  name: string;
  title: string;
  types: string[];
}

interface Style {
  name: string;
  hue: number;
  saturation: number;
}

/** A node's parent has a lower number than the node. */
interface Tree {
  parents: number[];
  /** For each node, its function. */
  calls: number[];
  functions: [name: string, module: string, style: number][];
  styles: Style[];
}

interface Graph {
  measure: Measure;
  tree: Tree;
  weights: ArrayLike<number>;
  from: number;
  to: number;
  samples: number;
  period: number;
}

interface Overview {
  measure: Measure;
  measures: Measure[];
  start: number;
  end: number;
  oldest: number;
  coarsest: number;
  step: number;
  all: number[];
  chosen: number[];
  choices: [value: string, weight: number][][];
}

interface Recording {
  measures: Measure[];
  tree: Tree;
  sources: string[][];
  slices: [{ start: number; end: number; type: string; period: number }, number[]][];
  start: number;
  end: number;
}

type Content =
  { kind: "live" } | { kind: "recording"; data: Recording } | { kind: "graph"; data: Graph };

// What the viewer's parts pass to each other.

interface Span {
  from: number;
  to: number;
}

type Query = Record<string, string>;

interface Source {
  /** Null if there is no timeline. */
  overview(query: Query): Promise<Overview | null>;
  graph(query: Query): Promise<Graph>;
}

/** The weight in the range, and in the baseline that it is compared with. */
interface Weight {
  now: number;
  base: number;
}

interface Callable {
  name: string;
  module: string;
  style: Style;
  /** The same in all ranges, for the URL. */
  id: string;
  self: Weight;
  total: Weight;
}

/** A frame of the flame graph. */
interface Box extends Weight {
  callable: Callable;
  parent: Box | null;
  depth: number;
  children(): Box[];
}
