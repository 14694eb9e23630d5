// Charts of values along an axis, drawn by uPlot.
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { axisLabels, clock, figure, seconds, timeLabels } from "../format";
import { go } from "../route";
import { type Ink, palette, useTheme } from "../theme";
import type { Range, Values } from "../types";
import { gapKey, type Key, Legend, useFrozen, useWidth } from "./layout";
import { clockSteps, font, leftMargin, Pen } from "./pen";
import { Tooltip } from "./plot";

export interface Line {
  name: string;
  ink: Ink;
  values: Values;
  /** A stacked line is an area on top of the stacked lines before it. */
  shape?: "stacked" | "dashed";
  /** Says whose each value is. */
  whose?: string[];
}

export interface Shade {
  range: Range;
  ink: Ink;
  name: string;
}

interface Props {
  label: string;
  x: number[];
  lines: Line[];
  /** Writes a value of x. Without it, x is Unix seconds. */
  formatX?: (x: number) => string;
  formatY?: (y: number) => string;
  /** Says that the values of x are whole numbers. */
  counted?: boolean;
  /** Lets the scale of y begin above zero. */
  floating?: boolean;
  /** Says that a line has values at only some x. It is joined across the others, unless it is silent for unusually long. */
  sparse?: boolean;
  /** The indexes of x that stand for steps without data. No line crosses them. */
  gaps?: number[];
  shades?: Shade[];
  height?: number;
  link?: (index: number) => string | undefined;
  zoom?: (range: Range) => void;
}

const wholeSteps = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9].flatMap((power) => [1, 2, 5].map((m) => m * 10 ** power));

/** Returns the lines in the order of painting, each stacked one raised by those before it. */
function stack(lines: Line[]): Line[] {
  let below: Values = [];
  const areas = lines
    .filter((line) => line.shape === "stacked")
    .map((line) => {
      below = line.values.map((value, i) => (value === null ? null : value + (below[i] ?? 0)));
      return { ...line, values: below };
    });
  return [...areas.reverse(), ...lines.filter((line) => line.shape !== "stacked")];
}

/** A sparse line breaks where two of its points are this many times as far apart as is usual for it. */
const maxSilence = 5;

/** Returns the first and last index of each unbroken piece of a line. */
function piecesOf({ x, sparse, gaps = [] }: Props, values: Values): Range[] {
  const known = [...values.keys()].filter((i) => values[i] !== null);
  const distance = (from: number, to: number) => (x[to] ?? 0) - (x[from] ?? 0);
  const distances = known.slice(1).map((to, n) => distance(known[n] ?? 0, to));
  const usual = distances.sort((a, b) => a - b)[distances.length >> 1] ?? 0;
  const breaks = (from: number, to: number) =>
    sparse ? distance(from, to) > maxSilence * usual || gaps.some((gap) => from < gap && gap < to) : to > from + 1;
  const pieces: Range[] = [];
  for (const i of known) {
    const last = pieces.at(-1);
    if (last && !breaks(last[1], i)) last[1] = i;
    else pieces.push([i, i]);
  }
  return pieces;
}

function seriesOf(props: Props, { ink, shape, values }: Line, colour: (ink: Ink) => string): uPlot.Series {
  const stacked = shape === "stacked";
  const pieces = piecesOf(props, values);
  const lonePoints = pieces.flatMap(([first, last]) => (first === last ? [first] : []));
  return {
    stroke: colour(stacked ? "surface" : ink),
    fill: stacked ? colour(ink) : undefined,
    width: stacked ? 0.5 : 1.75,
    dash: shape === "dashed" ? [5, 4] : undefined,
    gaps: (u) => {
      const pixelOf = (i = 0) => Math.round(u.valToPos(props.x[i] ?? 0, "x", true));
      return pieces.slice(1).map(([first], n) => [pixelOf(pieces[n]?.[1]), pixelOf(first)]);
    },
    points: {
      show: (!stacked && props.x.length < 25) || props.x.length < 2,
      // A value between two breaks has no line to show it.
      filter: (_, __, showsAll) => (showsAll || stacked || lonePoints.length === 0 ? null : lonePoints),
      size: 5,
      fill: colour(ink),
      stroke: colour(ink),
    },
  };
}

/** Paints the shades and the gaps, which lie under the lines. */
function paintBackground(u: uPlot, { x, shades = [], gaps = [] }: Props, colour: (ink: Ink) => string): void {
  const { ctx, bbox } = u;
  const pixelOf = (value = 0) => Math.min(Math.max(u.valToPos(value, "x", true), bbox.left), bbox.left + bbox.width);
  ctx.save();
  for (const { range, ink } of shades) {
    const from = pixelOf(range[0]);
    const width = Math.max(pixelOf(range[1]) - from, 2);
    ctx.fillStyle = `${colour(ink)}22`;
    ctx.fillRect(from, bbox.top, width, bbox.height);
    ctx.fillStyle = colour(ink);
    ctx.fillRect(from, bbox.top - 3 * devicePixelRatio, width, 3 * devicePixelRatio);
  }
  for (const i of gaps) {
    const from = pixelOf(x[i - 1]);
    new Pen(ctx, colour).stripes(from, bbox.top, pixelOf(x[i + 1]) - from, bbox.height, "wait");
  }
  ctx.restore();
}

/** Returns the distances between ticks that suit the axis of x, unless any round number does. */
function tickSpacings({ x, formatX, counted }: Props): number[] | undefined {
  if (counted) return wholeSteps;
  const onAClock = !formatX || (formatX === seconds && (x.at(-1) ?? 0) > 20);
  return onAClock ? [0.001, 0.01, 0.1, 0.2, 0.5, 1, 2, 5, ...clockSteps, 7 * 86400, 30 * 86400, 365 * 86400] : undefined;
}

function optionsOf(props: Props, painted: Line[], width: number): uPlot.Options {
  const { x, formatX, formatY = figure, height = 220 } = props;
  const colour = palette();
  const axis = { stroke: colour("muted"), font, grid: { stroke: colour("grid"), width: 1 }, ticks: { show: false } };
  const labelsOfX = (ticks: number[]) => (formatX ? axisLabels(ticks, formatX) : timeLabels(ticks));
  const widthOf = (labels: string[]) => 6.8 * Math.max(0, ...labels.map((label) => label.length));
  const extent = (x.at(-1) ?? 0) - (x[0] ?? 0);
  const widestX = widthOf(formatX ? [formatX(x.at(-1) ?? 0)] : timeLabels([0, extent < 20 ? 0.5 : extent]));
  const incrs = tickSpacings(props);
  const labelRoom = Math.max(70, widestX + 16);
  return {
    width,
    height,
    padding: [12, Math.max(28, widestX / 2), 0, 0],
    legend: { show: false },
    cursor: { y: false, points: { show: false }, drag: { x: Boolean(props.zoom), setScale: false, dist: 8 } },
    scales: {
      x: { time: false, range: (_, low, high) => (x.length > 1 ? [low, high] : [(x[0] ?? 0) - 1, (x[0] ?? 0) + 1]) },
      y: props.floating ? {} : { range: (_, __, high) => [0, high > 0 ? high * 1.08 : 1] },
    },
    axes: [
      {
        ...axis,
        size: 28,
        gap: 9,
        // Round lengths of time have short labels, so a narrow chart has room for one beside the zero.
        space: (_, _axis, _low, _high, plotWidth) => (formatX === seconds ? Math.min(labelRoom, plotWidth / 3) : labelRoom),
        grid: { show: false },
        values: (_, ticks) => labelsOfX(ticks),
        ...(incrs && { incrs }),
      },
      {
        ...axis,
        size: (_, labels) => Math.max(leftMargin, widthOf(labels ?? []) + 12),
        gap: 12,
        space: 32,
        values: (_, ticks) => axisLabels(ticks, formatY),
      },
    ],
    series: [{}, ...painted.map((line) => seriesOf(props, line, colour))],
    hooks: { drawAxes: [(u) => paintBackground(u, props, colour)] },
  };
}

/** Returns whether a button is down that was pressed on the chart, and a function that says that one is. */
function usePress(): [boolean, () => void] {
  const [pressed, setPressed] = useState(false);
  useEffect(() => {
    // The chart learns that a drag has ended from a mouse event, which follows the pointer's.
    const release = () => setTimeout(() => setPressed(false));
    addEventListener("pointerup", release);
    addEventListener("pointercancel", release);
    return () => {
      removeEventListener("pointerup", release);
      removeEventListener("pointercancel", release);
    };
  }, []);
  return [pressed, () => setPressed(true)];
}

/** A tooltip lists this many lines, the highest first. */
const maxDescribed = 10;

export function Lines(given: Props) {
  const [pressed, onPress] = usePress();
  const props = useFrozen(given, pressed);
  const { label, x, lines, formatX = (t: number) => `${clock(t)} UTC`, formatY = figure, shades = [], link, zoom } = props;
  const [box, width] = useWidth();
  const holder = useRef<HTMLDivElement>(null);
  const chart = useRef<uPlot>(undefined);
  const dragged = useRef(false);
  const [cursor, setCursor] = useState<{ index: number; left: number }>();
  const theme = useTheme();
  const latest = useRef(props);
  latest.current = props;

  useLayoutEffect(() => {
    if (!holder.current || !width) return;
    const painted = stack(lines);
    const options = optionsOf(props, painted, width);
    options.hooks = {
      ...options.hooks,
      setCursor: [
        ({ cursor: { idx, left = 0 }, over }) =>
          setCursor(idx === null || idx === undefined || left < 0 ? undefined : { index: idx, left: left + over.offsetLeft }),
      ],
      setSelect: [
        (u) => {
          dragged.current = u.select.width > 0;
          if (dragged.current)
            latest.current.zoom?.([u.posToVal(u.select.left, "x"), u.posToVal(u.select.left + u.select.width, "x")]);
          u.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
        },
      ],
    };
    const made = new uPlot(options, [x, ...painted.map((line) => line.values)], holder.current);
    chart.current = made;
    return () => made.destroy();
  }, [JSON.stringify([x, lines, shades]), width, theme]);

  const inGap = cursor && props.gaps?.includes(cursor.index);
  const target = cursor && !inGap ? link?.(cursor.index) : undefined;
  const press = (e: KeyboardEvent) => {
    const at = cursor?.index ?? -1;
    const next = { ArrowLeft: at - 1, ArrowRight: at + 1, PageUp: at - 10, PageDown: at + 10, Home: 0, End: x.length }[e.key];
    if (next !== undefined && !e.altKey && !e.metaKey) {
      const left = chart.current?.valToPos(x[Math.max(0, Math.min(next, x.length - 1))] ?? 0, "x") ?? 0;
      chart.current?.setCursor({ left: Math.max(left, 0), top: 10 });
    } else if (e.key === "Enter" && target) go(target);
    else return;
    e.preventDefault();
  };
  const described = (index: number) =>
    lines
      .filter((line) => typeof line.values[index] === "number")
      .toSorted((a, b) => (b.values[index] ?? 0) - (a.values[index] ?? 0))
      .slice(0, maxDescribed)
      .map(({ name, values, whose }) => `${name}${whose ? ` (${whose[index]})` : ""}: ${formatY(values[index] ?? 0)}`);
  const legend = new Map([...lines, ...shades].filter(({ name }) => name).map(({ name, ink }) => [name, ink]));
  const keys: Key[] = [...(legend.size > 1 ? legend : []), ...(props.gaps?.length ? [gapKey] : [])];
  const tooltip = cursor && (inGap ? ["These steps have no data."] : [formatX(x[cursor.index] ?? 0), ...described(cursor.index)]);

  return (
    <div class="plot" ref={box}>
      <div
        ref={holder}
        class="lines"
        role="slider"
        tabIndex={0}
        aria-label={label}
        aria-valuenow={cursor?.index ?? 0}
        aria-valuemax={x.length - 1}
        aria-valuetext={tooltip?.join(", ")}
        style={{ height: `${props.height ?? 220}px`, cursor: target ? "pointer" : zoom && "crosshair" }}
        onKeyDown={press}
        onBlur={() => chart.current?.setCursor({ left: -10, top: -10 })}
        onPointerDown={() => {
          dragged.current = false;
          onPress();
        }}
        onClick={() => target && !dragged.current && go(target)}
      />
      {tooltip && <Tooltip x={cursor.left} y={8} width={width} lines={tooltip} />}
      {keys.length > 0 && <Legend items={keys} />}
    </div>
  );
}
