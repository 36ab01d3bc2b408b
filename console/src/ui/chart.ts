import { age, time } from "../format.js";
import { ABSENCE_MS, type Point, type Series } from "../series.js";
import { h, svg } from "./dom.js";

export interface Line {
  name: string;
  series: Series;
}

export interface Scale {
  format: (value: number) => string;
  /** The factor between its units: 1,000 or 1,024. */
  base: number;
}

/** A chart is this wide in time at first, and then widens to hold its points. */
const MIN_SPAN_MS = 20_000;

type Run = [Point, ...Point[]];

/** Draws one or two series that are sampled together. Places are percentages, so it fits any width with no measuring. */
export function chart(title: string, scale: Scale, ...lines: Line[]): HTMLElement {
  const samples = lines[0]?.series.points ?? [];
  const end = Date.now();
  const span = Math.max(MIN_SPAN_MS, end - (samples[0]?.time ?? end));
  const top = roundUp(Math.max(...lines.flatMap(({ series }) => series.points.map((point) => point.value))), scale.base);
  const x = (point: Point) => 100 - (100 * (end - point.time)) / span;
  const y = (point: Point) => 100 - (100 * point.value) / top;

  const legend = lines.map(({ name, series }, i) =>
    h("span", { class: `key line${i}` }, name, h("b", {}, series.last === undefined ? "–" : scale.format(series.last))),
  );
  const grid = [0, 50, 100].map((level) => svg("line", { class: "grid", x1: 0, x2: 100, y1: level, y2: level }));
  const draw = (run: Run) => {
    const d = `M${run.map((point) => `${x(point).toFixed(2)} ${y(point).toFixed(2)}`).join("L")}`;
    return [svg("path", { class: "area", d: `${d}V100H${x(run[0])}z` }), svg("path", { class: "stroke", d })];
  };
  const paths = lines.map(({ series }, i) => svg("g", { class: `line${i}` }, runsOf(series.points).map(draw)));
  const probes = samples.map((point, i) => {
    const values = lines.map(({ name, series }) => `${name} ${scale.format(series.points[i]?.value ?? 0)}`);
    return probe(x(samples[i - 1] ?? point), x(point), [time(point.time).slice(11, 19), ...values].join("  ·  "));
  });

  return h(
    "section",
    { class: "card chart" },
    h("h2", {}, title, h("span", { class: "legend" }, legend)),
    h(
      "div",
      { class: "plot" },
      h("div", { class: "y" }, [top, top / 2, 0].map((level) => h("span", {}, scale.format(level)))),
      svg("svg", { role: "group", "aria-label": title, tabindex: 0, onkeydown: stepThroughProbes }, svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none" }, grid, paths), probes),
      h("div", { class: "x" }, [`${age(span)} ago`, `${age(span / 2)} ago`, "now"].map((label) => h("span", {}, label))),
    ),
  );
}

/** Splits the points at each gap in sampling, so that no line is drawn across a gap. */
function runsOf(points: Point[]): Run[] {
  const runs: Run[] = [];
  let previous = -Infinity;
  for (const point of points) {
    if (point.time - previous > ABSENCE_MS) runs.push([point]);
    else runs.at(-1)?.push(point);
    previous = point.time;
  }
  return runs;
}

/** A strip that shows a sample's values while the pointer is over it or it has the focus. */
function probe(left: number, right: number, text: string): SVGElement {
  return svg(
    "g",
    { class: "probe", tabindex: -1 },
    svg("rect", { x: `${left}%`, width: `${right - left}%`, height: "100%" }),
    svg("line", { x1: `${right}%`, x2: `${right}%`, y2: "100%" }),
    svg("text", { x: "100%", y: -6 }, text),
  );
}

/** Moves the focus among the samples with the left and right arrows, beginning at the latest. */
function stepThroughProbes(event: KeyboardEvent): void {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!step) return;
  const probes = [...(event.currentTarget as Element).querySelectorAll<SVGElement>(".probe")];
  const at = probes.indexOf(event.target as SVGElement);
  probes[at < 0 ? probes.length - 1 : at + step]?.focus();
}

/** The top of an axis: a round number of the scale's units, whose half is round too. */
function roundUp(value: number, base: number): number {
  if (value <= 4) return 4;
  const unit = base ** Math.floor(Math.log(value) / Math.log(base));
  const power = unit * 10 ** Math.floor(Math.log10(value / unit));
  return power * ([1.2, 1.6, 2, 3, 4, 6, 8].find((step) => step * power >= value) ?? 10);
}
