// Charts of values over time, in SVG.

import { fill, h, svg } from "./dom.js";
import { decimal, time } from "./format.js";

const [WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM] = [600, 200, 42, 588, 10, 178];
const MOST_POINTS = 600;
const HOUR = 3600;

/** Keeps each stretch's highest point, since peaks are what an operator looks for. */
function thin(points, step) {
  const highest = new Map();
  for (const point of points) {
    const stretch = Math.floor(point[0] / step);
    if (!(highest.get(stretch)?.[1] >= point[1])) highest.set(stretch, point);
  }
  return [...highest.values()];
}

/** Splits the points where the host fell silent, so that no line stands in for missing samples. */
function runs(points) {
  const pauses = points.map(([at], n) => (n ? at - points[n - 1][0] : Infinity));
  const usual = pauses.slice(1).sort((a, b) => a - b)[Math.floor(0.9 * (points.length - 2))] ?? 0;
  const found = [];
  points.forEach((point, n) => (pauses[n] > 3 * usual ? found.push([point]) : found.at(-1).push(point)));
  return found;
}

function ticks(from, to, step) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, n) => (first + n) * step);
}

function axes(from, to, top, x, y) {
  const power = 10 ** Math.floor(Math.log10(top / 5));
  const valueStep = power * [1, 2, 5, 10].find((n) => top / (n * power) <= 5);
  const timeStep = HOUR * [1, 3, 6, 12, 24, 48].find((n) => (to - from) / (n * HOUR) <= 8);
  const label = (at) => (at % (24 * HOUR) ? time(at).slice(11, 16) : time(at).slice(5, 10));
  return [
    ticks(0, top, valueStep).map((value) => [
      svg("path", { class: "grid", d: `M${LEFT},${y(value)}H${RIGHT}` }),
      svg("text", { x: LEFT - 6, y: y(value) + 4, "text-anchor": "end" }, decimal(value)),
    ]),
    ticks(from, to, timeStep).map((at) =>
      svg("text", { x: x(at), y: HEIGHT - 5, "text-anchor": "middle" }, label(at)),
    ),
  ];
}

/**
 * `samples` are `[time, value]`, oldest first. `lines` are `{name, kind, points}`, each value holding
 * until the next point. `quiet` is a list of `{from, to}`. A `kind` is a class in the style sheet.
 */
export function chart({ label, from, to, unit = "", samples, lines, quiet }) {
  const points = thin(samples ?? [], (to - from) / MOST_POINTS);
  const values = [points, ...lines.map((line) => line.points)].flat().map(([, value]) => value);
  const top = 1.1 * Math.max(1, ...values);
  const x = (at) => LEFT + (RIGHT - LEFT) * Math.min(Math.max((at - from) / (to - from), 0), 1);
  const y = (value) => BOTTOM - ((BOTTOM - TOP) * value) / top;

  const bands = (quiet ?? []).map((period) => {
    const d = `M${x(period.from)},${TOP}H${x(period.to)}V${BOTTOM}H${x(period.from)}`;
    return period.to > from && svg("path", { class: "quiet", d });
  });
  const areas = runs(points).map((run) => {
    const d = `M${run.map(([at, value]) => `${x(at)},${y(value)}`).join("L")}h0`;
    return [
      svg("path", { class: "area", d: `${d}V${BOTTOM}H${x(run[0][0])}` }),
      svg("path", { class: "line used", d }),
    ];
  });
  const steps = lines.map(({ kind, points }) => {
    const moves = points.map(([at, value], n) => `${n ? `H${x(at)}V` : `M${x(at)},`}${y(value)}`);
    return [
      svg("path", { class: `line ${kind}`, d: `${moves.join("")}H${RIGHT}` }),
      kind !== "limit" && svg("circle", { class: kind, cx: RIGHT, cy: y(points.at(-1)[1]), r: 3 }),
    ];
  });

  const [cursor, reading] = [svg("path", { class: "cursor" }), h("span.reading")];
  const pointermove = ({ clientX, currentTarget }) => {
    const box = currentTarget.getBoundingClientRect();
    const pointer = ((clientX - box.left) * WIDTH) / box.width;
    const [at, value] = points.find(([at]) => x(at) >= pointer) ?? points.at(-1);
    cursor.setAttribute("d", `M${x(at)},${TOP}V${BOTTOM}`);
    fill(reading, `${decimal(value)} ${unit} at ${time(at)}`);
  };
  const pointerleave = () => {
    cursor.removeAttribute("d");
    fill(reading);
  };
  const frame = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label };
  const key = (kind, name) => h("span", h(`i.key.${kind}`), name);
  return h(
    "figure",
    h("figcaption", h("h3", label), reading),
    svg("svg", { ...frame, ...(points.length && { pointermove, pointerleave }) }, [
      bands,
      axes(from, to, top, x, y),
      areas,
      steps,
      cursor,
    ]),
    h(
      "div.legend",
      samples && key("used", points.length ? "Used" : "No samples in this time"),
      lines.map(({ kind, name }) => key(kind, name)),
      quiet && key("quiet", "Quiet"),
    ),
  );
}
