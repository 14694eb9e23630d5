import { axisLabels, laneName, seconds } from "../format";
import type { Ink } from "../theme";
import type { Lane } from "../types";

export const font = "11px Inter, system-ui, sans-serif";

/** The room that labels take beside and below a plot. */
export const leftMargin = 76;
export const axisHeight = 24;

/** Returns about that many round numbers from low to high. */
export function ticks(low: number, high: number, wanted: number, steps: number[] = []): number[] {
  const rough = (high - low) / Math.max(wanted, 1);
  if (!(rough > 0)) return [low];
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = (rough > 5 && steps.find((s) => s >= rough)) || unit * ([1, 2, 5].find((m) => m * unit >= rough) ?? 10);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, i) => (first + i) * step);
}

/** Lengths of time that are round on a clock. */
export const clockSteps = [10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];

export interface RowLabel {
  text: string;
  marked?: boolean;
}

/** The space between a row's label and the plot, which holds the arrow of a marked row. */
const labelGap = 12;

/** Pen draws on a canvas in the theme's inks. */
export class Pen {
  constructor(
    readonly context: CanvasRenderingContext2D,
    readonly colour: (ink: Ink) => string,
  ) {}

  /** Fills whole pixels of the screen, so that neighbours leave no seam. The colour may be an ink or a CSS colour. */
  box(x: number, y: number, w: number, h: number, colour: string, opacity = 1): void {
    const snap = (v: number) => Math.round(v * devicePixelRatio) / devicePixelRatio;
    this.context.globalAlpha = opacity;
    this.context.fillStyle = colour.startsWith("rgb") ? colour : this.colour(colour);
    this.context.fillRect(snap(x), snap(y), Math.max(snap(x + w) - snap(x), 0.5), Math.max(snap(y + h) - snap(y), 0.5));
    this.context.globalAlpha = 1;
  }

  frame(x: number, y: number, w: number, h: number, ink: Ink): void {
    this.context.strokeStyle = this.colour(ink);
    this.context.lineWidth = 1.5;
    this.context.strokeRect(x, y, w, h);
  }

  /** A diamond tells a marked point from the others without colour. */
  dot(x: number, y: number, ink: Ink, diamond = false): void {
    const c = this.context;
    c.beginPath();
    if (diamond) {
      const radius = 3.6;
      c.moveTo(x, y - radius);
      c.lineTo(x + radius, y);
      c.lineTo(x, y + radius);
      c.lineTo(x - radius, y);
    } else {
      c.arc(x, y, 2.5, 0, 2 * Math.PI);
    }
    c.fillStyle = `${this.colour(ink)}b8`;
    c.fill();
  }

  /** Stripes mark what has not ended, or was not measured. */
  stripes(x: number, y: number, w: number, h: number, ink: Ink): void {
    const c = this.context;
    c.save();
    c.beginPath();
    c.rect(x, y, w, h);
    c.clip();
    c.beginPath();
    for (let at = x - h; at < x + w; at += 7) {
      c.moveTo(at, y + h);
      c.lineTo(at + h, y);
    }
    c.strokeStyle = this.colour(ink);
    c.lineWidth = 1.5;
    c.stroke();
    c.restore();
  }

  /** Writes a text, unless it is wider than room. */
  text(text: string, x: number, y: number, align: CanvasTextAlign = "left", ink: Ink = "muted", room = Infinity): void {
    const c = this.context;
    if (this.measure(text, ink === "blame") > room) return;
    c.textAlign = align;
    c.textBaseline = "middle";
    c.fillStyle = this.colour(ink);
    c.fillText(text, x, y);
  }

  /** Returns the width of a text, and leaves its font set. */
  measure(text: string, bold = false): number {
    this.context.font = bold ? `600 ${font}` : font;
    return this.context.measureText(text).width;
  }

  /** Writes the label of a tick centred below it, but not beyond the right edge. */
  tickLabel(text: string, x: number, y: number, right: number): void {
    this.text(text, Math.min(x, right - this.measure(text) / 2), y, "center");
  }

  /** Draws a scale of seconds from zero, below a plot that ends at bottom. */
  secondsAxis(left: number, width: number, top: number, bottom: number, total: number): void {
    const values = ticks(0, total, width / 100, clockSteps);
    axisLabels(values, seconds).forEach((label, i) => {
      const x = left + ((values[i] ?? 0) / total) * width;
      this.box(x, top, 1, bottom - top + 4, "grid");
      this.tickLabel(label, x, bottom + 15, left + width);
    });
  }

  /** Returns a left margin that holds the labels whole, if that takes no more than a third of the width. */
  marginFor(rows: RowLabel[], width: number): number {
    const widest = Math.max(0, ...rows.map((row) => this.measure(row.text, true)));
    return Math.max(leftMargin, Math.min(Math.ceil(widest) + labelGap + 1, width / 3));
  }

  /**
   * Labels rows that may be too close for all to have a label. The marked ones come first, and each sort from the
   * bottom up. LastFirst puts the last row before all others: of rollouts, it is the one that the step waited for.
   */
  rowLabels(rows: RowLabel[], top: number, height: number, { margin = leftMargin, lastFirst = false } = {}): void {
    const texts = this.fitted(rows, margin - labelGap);
    const placed = rows.map((row, i) => ({ ...row, text: texts[i] ?? "", y: top + (i + 0.5) * height })).reverse();
    const [marked, plain] = [placed.filter((row) => row.marked), placed.filter((row) => !row.marked)];
    const taken: number[] = [];
    for (const row of marked) this.arrow(margin - 3, row.y);
    for (const row of [...(lastFirst ? placed.slice(0, 1) : []), ...marked, ...plain]) {
      const spacing = height < 12 && !row.marked ? 26 : 12;
      if (taken.some((y) => Math.abs(y - row.y) < spacing)) continue;
      taken.push(row.y);
      if (height < 12 && !row.marked) this.box(margin - 8, row.y - 0.5, 6, 1, "muted");
      this.text(row.text, margin - labelGap, Math.max(row.y, 6), "right", row.marked ? "blame" : "muted");
    }
  }

  /** Cuts the labels that are too wide at one end: the end that leaves more of them distinct. */
  private fitted(rows: RowLabel[], room: number): string[] {
    const cutAll = (cut: (text: string, kept: number) => string) =>
      rows.map(({ text, marked }) => {
        let label = text;
        for (let kept = Math.min(text.length - 1, 80); kept > 0 && this.measure(label, marked) > room; kept--)
          label = cut(text, kept);
        return label;
      });
    const starts = cutAll((text, kept) => `${text.slice(0, kept)}…`);
    const ends = cutAll((text, kept) => `…${text.slice(-kept)}`);
    return new Set(ends).size > new Set(starts).size ? ends : starts;
  }

  laneLabels(lanes: Lane[], top: number, height: number): void {
    const rows = lanes.map((lane) => ({ text: laneName(lane), marked: lane.marked }));
    this.rowLabels(rows, top, height);
  }

  private arrow(x: number, y: number): void {
    const c = this.context;
    c.beginPath();
    c.moveTo(x, y);
    c.lineTo(x - 6, y - 3.5);
    c.lineTo(x - 6, y + 3.5);
    c.fillStyle = this.colour("blame");
    c.fill();
  }
}
