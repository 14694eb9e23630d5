// A canvas whose marks can be pointed at, stepped through with the arrow keys, opened, and dragged over to zoom.
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { go } from "../route";
import { palette, useTheme } from "../theme";
import { useFrozen, useWidth } from "./layout";
import { font, Pen } from "./pen";

export interface Mark<T> {
  x: number;
  y: number;
  w: number;
  h: number;
  datum: T;
}

interface Props<T> {
  label: string;
  height: number;
  /** Paints the picture, and returns its marks by rows. It is called again whenever source changes. */
  paint: (pen: Pen, width: number) => Mark<T>[][];
  source: unknown;
  /** The lines of a mark's tooltip, the first of which is its title. */
  describe: (datum: T) => (string | false | undefined)[];
  link?: (datum: T) => string | undefined;
  zoom?: (data: T[]) => void;
  /** The mark that the keyboard starts from. */
  first?: (datum: T) => boolean | undefined;
}

type Point = { x: number; y: number };
type Place = [row: number, column: number];

/** How near the pointer must come to a mark, and how far it must move to make a drag. */
const reach = 8;

const distance = (m: Mark<unknown>, p: Point) =>
  Math.hypot(Math.max(m.x - p.x, 0, p.x - m.x - m.w), Math.max(m.y - p.y, 0, p.y - m.y - m.h));

function nearest<T>(rows: Mark<T>[][], away: (mark: Mark<T>, row: number) => number, limit: number): Place | undefined {
  let place: Place | undefined;
  rows.forEach((marks, row) => {
    marks.forEach((mark, column) => {
      const d = away(mark, row);
      if (d < limit) {
        place = [row, column];
        limit = d;
      }
    });
  });
  return place;
}

function moved<T>(rows: Mark<T>[][], [row, column]: Place, key: string): Place | undefined {
  const last = (rows[row]?.length ?? 0) - 1;
  const along = { ArrowLeft: column - 1, ArrowRight: column + 1, PageUp: column - 10, PageDown: column + 10, Home: 0, End: last }[
    key
  ];
  if (along !== undefined) return [row, Math.max(0, Math.min(along, last))];
  const down = { ArrowUp: -1, ArrowDown: 1 }[key];
  const from = rows[row]?.[column];
  if (!down || !from) return undefined;
  const away = (m: Mark<T>, r: number) =>
    (r - row) * down > 0 ? 1e5 * Math.abs(r - row) + distance(m, { x: from.x + from.w / 2, y: m.y }) : Infinity;
  return nearest(rows, away, Infinity) ?? [row, column];
}

export function Plot<T>(props: Props<T>) {
  const [box, width] = useWidth();
  const canvas = useRef<HTMLCanvasElement>(null);
  const [rows, setRows] = useState<Mark<T>[][]>([]);
  const [place, setPlace] = useState<Place>();
  const [drag, setDrag] = useState<[Point, Point]>();
  const { label, height, paint, source, describe, link, zoom, first } = useFrozen(props, drag !== undefined);
  const theme = useTheme();

  useLayoutEffect(() => {
    const context = canvas.current?.getContext("2d");
    if (!context || !width) return;
    context.canvas.width = Math.round(width * devicePixelRatio);
    context.canvas.height = Math.round(height * devicePixelRatio);
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = font;
    setRows(paint(new Pen(context, palette()), width));
  }, [source, width, height, theme]);

  const mark = place && rows[place[0]]?.[place[1]];
  const target = mark && link?.(mark.datum);
  const pointOf = (e: MouseEvent) => ({ x: e.offsetX, y: e.offsetY });
  const under = (p: Point) => nearest(rows, (m) => distance(m, p), reach);
  const dragged = drag && Math.hypot(drag[0].x - drag[1].x, drag[0].y - drag[1].y) > reach ? boxOf(drag) : undefined;

  const release = (e: PointerEvent) => {
    setDrag(undefined);
    if (dragged) {
      const { x, y, w, h } = dragged;
      const inside = rows.flat().filter((m) => m.x < x + w && m.x + m.w > x && m.y <= y + h && m.y + m.h >= y);
      if (inside.length > 0) zoom?.(inside.map((m) => m.datum));
      return;
    }
    const at = under(pointOf(e));
    const datum = at && rows[at[0]]?.[at[1]]?.datum;
    const to = datum !== undefined && link?.(datum);
    if (to && (e.button === 1 || e.ctrlKey || e.metaKey)) open(to);
    else if (to && e.button === 0) go(to);
  };
  const press = (e: KeyboardEvent) => {
    const start = () => nearest(rows, (m) => (first?.(m.datum) ? 0 : 1), 2);
    const next = e.altKey || e.metaKey ? undefined : moved(rows, mark && place ? place : [0, 0], e.key);
    if (next) setPlace(mark ? next : start());
    else if (e.key === "Enter" && target) go(target);
    else if (e.key === "Escape") setPlace(undefined);
    else return;
    e.preventDefault();
  };

  const lines = mark && !dragged ? describe(mark.datum).filter(Boolean) : [];
  const frame = dragged ?? mark;
  return (
    <div class="plot" ref={box}>
      <canvas
        ref={canvas}
        style={{ height: `${height}px`, cursor: target ? "pointer" : undefined }}
        tabIndex={0}
        aria-label={`${label}. Arrow keys move between its marks, and Enter opens one.`}
        onPointerDown={(e) => {
          if (!zoom || e.button !== 0) return;
          e.currentTarget.setPointerCapture(e.pointerId);
          setDrag([pointOf(e), pointOf(e)]);
        }}
        onPointerMove={(e) => (drag ? setDrag([drag[0], pointOf(e)]) : setPlace(under(pointOf(e))))}
        onPointerUp={release}
        onPointerCancel={() => setDrag(undefined)}
        onPointerLeave={() => setPlace(undefined)}
        onBlur={() => setPlace(undefined)}
        onKeyDown={press}
      />
      {frame && (
        <div
          class={dragged ? "selection" : "cursor"}
          style={{ left: `${frame.x}px`, top: `${frame.y}px`, width: `${frame.w}px`, height: `${frame.h}px` }}
        />
      )}
      <div aria-live="polite">
        {mark && lines.length > 0 && (
          <Tooltip x={mark.x + Math.min(mark.w / 2, 200)} y={mark.y + mark.h} width={width} lines={lines as string[]} />
        )}
      </div>
    </div>
  );
}

const boxOf = ([a, b]: [Point, Point]) => ({
  x: Math.min(a.x, b.x),
  y: Math.min(a.y, b.y),
  w: Math.abs(a.x - b.x),
  h: Math.abs(a.y - b.y),
});

export function Tooltip({ x, y, width, lines }: Point & { width: number; lines: string[] }) {
  // It goes to the side that has more room, and keeps at least half of the width.
  const offset = Math.min(x, width - x) + 12;
  const side = { [x < width / 2 ? "left" : "right"]: `${offset}px`, maxWidth: `${Math.min(width - offset, 380)}px` };
  return (
    <div class="tooltip" style={{ top: `${y + 8}px`, ...side }}>
      {lines.map((line, i) => (
        <div key={i}>{line}</div>
      ))}
    </div>
  );
}
