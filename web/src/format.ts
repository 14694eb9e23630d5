// Figures are written as the terminal's report writes them.
import type { Lane, Origin, Range, StepRef, Summary } from "./types";

/** What is not known is a dash, never a zero. */
export const unknown = "–";

const digits = (x: number) => String(x >= 99.95 ? Math.round(x) : Number(x.toPrecision(3)));

function twoUnits(small: number, large: string, unit: string): string {
  const n = Math.round(small);
  return `${Math.floor(n / 60)} ${large}${n % 60 ? ` ${n % 60} ${unit}` : ""}`;
}

export function seconds(s: number | null | undefined): string {
  if (s === null || s === undefined) return unknown;
  if (s < 0) return `−${seconds(-s)}`;
  if (s === 0) return "0 s";
  if (s < 0.9995e-3) return `${digits(s * 1e6)} µs`;
  if (s < 0.9995) return `${digits(s * 1e3)} ms`;
  if (s < 119.5) return `${digits(s)} s`;
  return s < 3599.5 ? twoUnits(s, "min", "s") : twoUnits(s / 60, "h", "min");
}

export const signed = (text: string) => (text.startsWith("−") ? text : `+${text}`);

export function percent(share: number): string {
  const size = Math.abs(share * 100);
  const text = size < 9.95 ? String(Number(size.toFixed(1))) : size.toFixed(0);
  return `${share < 0 && text !== "0" ? "−" : ""}${text}%`;
}

export const whole = (n: number | undefined) => n?.toLocaleString("en-US") ?? unknown;

export const count = (n: number, noun: string) => `${whole(n)} ${noun}${n === 1 ? "" : "s"}`;

const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 4 });

/** Writes any measurement to about four digits. */
export function figure(n: number | null | undefined): string {
  if (n === null || n === undefined) return unknown;
  const size = Math.abs(n);
  return size > 0 && (size < 1e-3 || size >= 1e15) ? Number(n.toPrecision(4)).toExponential() : compact.format(n);
}

export function bytes(size: number): string {
  const power = Math.min(Math.max(Math.floor(Math.log2(size) / 10), 0), 4);
  return `${digits(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** Links are rated in decimal units. */
export const bandwidth = (perSecond: number) =>
  perSecond < 0.9995e9 ? `${digits(perSecond / 1e6)} MB/s` : `${digits(perSecond / 1e9)} GB/s`;

/** Instants are shown in UTC, as in the findings, so that two readers of a link see the same. */
export const instant = (time: string | number | undefined, length = 19) =>
  time !== undefined ? new Date(time).toISOString().slice(0, length).replace("T", " ") : unknown;

export const clock = (unixSeconds: number) => new Date(unixSeconds * 1000).toISOString().slice(11, 19);

const areDistinct = (labels: string[]) => new Set(labels).size === labels.length;

/** Labels the ticks of an axis of Unix seconds, in the shortest form that tells them apart. */
export function timeLabels(ticks: number[]): string[] {
  const spacing = (ticks[1] ?? Infinity) - (ticks[0] ?? 0);
  const inDays = (ticks.at(-1) ?? 0) - (ticks[0] ?? 0) >= 86400;
  const labels = (from: number, to: number) => ticks.map((tick) => instant(Math.round(tick * 1000), to).slice(from));
  if (!inDays) return labels(11, spacing < 1 ? 23 : 19);
  return areDistinct(labels(5, 16)) ? labels(5, 16) : labels(0, 10);
}

/** Labels the ticks of an axis in a format, or with all their digits if that format would round them too far. */
export function axisLabels(ticks: number[], format: (value: number) => string): string[] {
  const labels = ticks.map((tick) => format(tick));
  const rounded = format === figure && ticks.some((tick) => Number(tick.toPrecision(4)) !== Number(tick.toPrecision(12)));
  if (!rounded && areDistinct(labels.filter(Boolean))) return labels;
  const exact = (value: number) => value.toLocaleString("en-US", { maximumSignificantDigits: 15 });
  if (format === percent) return ticks.map((tick) => `${exact(100 * tick)}%`);
  return ticks.map((tick) => (format === seconds ? `${exact(tick)} s` : exact(tick)));
}

export const unixSeconds = (time: string) => Date.parse(time) / 1000;

export const lengthOf = ({ start, end }: Summary) => seconds(start && end ? unixSeconds(end) - unixSeconds(start) : undefined);

export function age(time: string | undefined): string {
  if (!time) return unknown;
  const past = Date.now() / 1000 - unixSeconds(time);
  if (past < -60) return instant(time, 16);
  if (past < 60) return "just now";
  if (past < 3600) return `${Math.floor(past / 60)} min ago`;
  return past < 2 * 86400 ? `${Math.floor(past / 3600)} h ago` : `${Math.floor(past / 86400)} days ago`;
}

export const range = ([first, last]: Range) => (first === last ? String(first) : `${first}–${last}`);

export const stepsName = (steps: Range) => `${steps[0] === steps[1] ? "step" : "steps"} ${range(steps)}`;

export function stepName({ step, round = 1 }: StepRef): string {
  return step === undefined ? `batch ${round}` : `step ${step}${round > 1 ? `, round ${round}` : ""}`;
}

export const rankName = (rank: number) => (rank < 0 ? "process" : `rank ${rank}`);

export const laneName = (lane: Lane) => (lane.ranks[0] === lane.ranks[1] ? rankName(lane.rank) : range(lane.ranks));

export const sender = (o: Origin) => (o.rank === undefined ? (o.host ?? o.service ?? unknown) : rankName(o.rank));

export const kindName = (kind: string) => kind.replace("kv_", "KV ").replaceAll("_", " ");

export const latencyNames = {
  e2e: "End to end",
  ttft: "Time to first token",
  tpot: "Time per output token",
  queue: "Queue",
  kv_transfer: "KV transfer",
};
