import { laneName, seconds } from "../format";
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
      for (const [dx = 0, dy = 0] of [
        [0, -1],
        [1, 0],
        [0, 1],
        [-1, 0],
      ])
        c.lineTo(x + 3.6 * dx, y + 3.6 * dy);
    } else {
      c.arc(x, y, 2.5, 0, 2 * Math.PI);
    }
    c.fillStyle = `${this.colour(ink)}b8`;
    c.fill();
  }

  /** Stripes mark what has not ended. */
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
    c.font = ink === "blame" ? `600 ${font}` : font;
    if (c.measureText(text).width > room) return;
    [c.textAlign, c.textBaseline, c.fillStyle] = [align, "middle", this.colour(ink)];
    c.fillText(text, x, y);
  }

  /** Draws a scale of seconds from zero, below a plot that ends at bottom. */
  secondsAxis(left: number, width: number, top: number, bottom: number, total: number): void {
    for (const tick of ticks(0, total, width / 100, clockSteps)) {
      const x = left + (tick / total) * width;
      this.box(x, top, 1, bottom - top + 4, "grid");
      this.text(seconds(tick), x, bottom + 15, x > left + width - 20 ? "right" : "center");
    }
  }

  /** Labels rows that may be too close for all to have a label. The marked ones come first. */
  rowLabels(rows: { text: string; marked?: boolean }[], top: number, height: number): void {
    const taken: number[] = [];
    for (const marked of [true, false]) {
      rows.forEach((row, i) => {
        const y = Math.max(top + (i + 0.5) * height, 6);
        if (Boolean(row.marked) !== marked) return;
        if (marked) this.arrow(leftMargin - 3, top + (i + 0.5) * height);
        if (taken.some((other) => Math.abs(other - y) < (height < 12 && !marked ? 26 : 12))) return;
        taken.push(y);
        const text = row.text.length > 11 ? `${row.text.slice(0, 7)}…` : row.text;
        this.text(text, leftMargin - 12, y, "right", marked ? "blame" : "muted");
      });
    }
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
