// Charts of values along an axis, drawn by uPlot.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import { clock, figure, seconds, timeTick } from "../format";
import { go } from "../route";
import { type Ink, palette, useTheme } from "../theme";
import type { Range, Values } from "../types";
import { Legend, useWidth } from "./layout";
import { clockSteps, font } from "./pen";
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
  formatY?: (y: number | null) => string;
  /** Says that the values of x are whole numbers. */
  counted?: boolean;
  /** Lets the scale of y begin above zero. */
  floating?: boolean;
  /** Joins the points on either side of a null. */
  joined?: boolean;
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
      below = line.values.map((value, i) => (value ?? 0) + (below[i] ?? 0));
      return { ...line, values: below };
    });
  return [...areas.reverse(), ...lines.filter((line) => line.shape !== "stacked")];
}

function optionsOf(props: Props, painted: Line[], width: number): uPlot.Options {
  const { x, formatX, formatY = figure, shades = [], height = 220 } = props;
  const colour = palette();
  const axis = { stroke: colour("muted"), font, grid: { stroke: colour("grid"), width: 1 }, ticks: { show: false } };
  const extent = (x.at(-1) ?? 0) - (x[0] ?? 0);
  const tick = formatX ?? ((t: number) => timeTick(t, extent));
  const shade = (u: uPlot) => {
    const { ctx, bbox } = u;
    for (const { range, ink } of shades) {
      const [from = 0, to = 0] = range.map((v) =>
        Math.min(Math.max(u.valToPos(v, "x", true), bbox.left), bbox.left + bbox.width),
      );
      ctx.fillStyle = `${colour(ink)}22`;
      ctx.fillRect(from, bbox.top, Math.max(to - from, 2), bbox.height);
      ctx.fillStyle = colour(ink);
      ctx.fillRect(from, bbox.top - 3 * devicePixelRatio, Math.max(to - from, 2), 3 * devicePixelRatio);
    }
  };
  return {
    width,
    height,
    padding: [12, 28, 0, 0],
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
        space: !formatX && extent > 86400 ? 100 : 70,
        grid: { show: false },
        values: (_, splits) => splits.map(tick),
        ...(props.counted
          ? { incrs: wholeSteps }
          : (!formatX || (formatX === seconds && (x.at(-1) ?? 0) > 20)) && {
              incrs: [1, 2, 5, ...clockSteps, 7 * 86400, 30 * 86400, 365 * 86400],
            }),
      },
      { ...axis, size: 76, gap: 12, space: 32, values: (_, splits) => splits.map(formatY) },
    ],
    series: [
      {},
      ...painted.map(({ ink, shape }) => ({
        stroke: colour(shape === "stacked" ? "surface" : ink),
        fill: shape === "stacked" ? colour(ink) : undefined,
        width: shape === "stacked" ? 0.5 : 1.75,
        dash: shape === "dashed" ? [5, 4] : undefined,
        spanGaps: props.joined,
        points: { show: (shape !== "stacked" && x.length < 25) || x.length < 2, size: 5, fill: colour(ink), stroke: colour(ink) },
      })),
    ],
    hooks: { drawAxes: [shade] },
  };
}

/** A tooltip lists this many lines, the highest first. */
const mostDescribed = 10;

export function Lines(props: Props) {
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

  const target = cursor && link?.(cursor.index);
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
      .slice(0, mostDescribed)
      .map(({ name, values, whose }) => `${name}${whose ? ` (${whose[index]})` : ""}: ${formatY(values[index] ?? null)}`);
  const legend = new Map([...lines, ...shades].filter(({ name }) => name).map(({ name, ink }) => [name, ink]));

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
        aria-valuetext={cursor && [formatX(x[cursor.index] ?? 0), ...described(cursor.index)].join(", ")}
        style={{ height: `${props.height ?? 220}px`, cursor: target ? "pointer" : zoom && "crosshair" }}
        onKeyDown={press}
        onBlur={() => chart.current?.setCursor({ left: -10, top: -10 })}
        onPointerDown={() => {
          dragged.current = false;
        }}
        onClick={() => target && !dragged.current && go(target)}
      />
      {cursor && (
        <Tooltip x={cursor.left} y={8} width={width} lines={[formatX(x[cursor.index] ?? 0), ...described(cursor.index)]} />
      )}
      {legend.size > 1 && <Legend items={[...legend]} />}
    </div>
  );
}
