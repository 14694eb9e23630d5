// The spans of a trace. Only the rows in sight exist in the page, so that its length does not matter.
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { kindName, seconds } from "../format";
import { Legend, type Piece } from "../parts/layout";
import { clockSteps, ticks } from "../parts/pen";
import { Empty } from "../parts/states";
import { css, seriesCount, seriesInk } from "../theme";
import type { Range, Row, Trace } from "../types";
import { partInks } from "./serving";

interface Props {
  trace: Trace;
  selected: number;
  /** The seconds of the trace that are in sight. */
  range: Range;
  name?: string;
  only?: string;
  select: (row: Row) => void;
  zoom: (range: Range) => void;
}

/** As in styles/trace.css. */
const rowHeight = 26;
/** Rows are made this many at a time, with as many to spare at either end. */
const block = 16;
/** Deeper spans are indented no further, so that their names stay in sight. */
const maxIndent = 14;

const zoomMargin = 0.02;

/** Returns the seconds around a span. */
export function around({ offset = 0, seconds }: Row): Range {
  const length = seconds || 1e-6;
  return [offset - length * zoomMargin, offset + length * (1 + zoomMargin)];
}

/** Returns the parts of a request's outermost span. */
export const piecesOf = ({ parts = [] }: Row): Piece[] =>
  parts.map(({ name, seconds }) => [kindName(name), seconds, partInks[name] ?? "series-2"]);

const keyOf = (row: Row) => `${row.id} ${row.at}`;

/** Returns the indexes of the spans that pass a test or are above one that does, less those below a folded one. */
function visible(spans: Row[], passes: (row: Row) => boolean, folded: Set<string>): number[] {
  const kept: boolean[] = new Array(spans.length);
  let needed = 0;
  for (let i = spans.length - 1; i >= 0; i--) {
    const row = spans[i] as Row;
    kept[i] = (row.depth ?? 0) < needed || passes(row);
    if (kept[i]) needed = row.depth ?? 0;
  }
  const shown: number[] = [];
  let below = Infinity;
  spans.forEach((row, i) => {
    if ((row.depth ?? 0) > below) return;
    below = folded.size > 0 && folded.has(keyOf(row)) ? (row.depth ?? 0) : Infinity;
    if (kept[i]) shown.push(i);
  });
  return shown;
}

export function Waterfall({ trace, selected, range: [from, to], name, only, select, zoom }: Props) {
  const { spans = [], texts = [] } = trace;
  const scroller = useRef<HTMLDivElement>(null);
  const [firstBlock, setFirstBlock] = useState(0);
  const [folded, setFolded] = useState(new Set<string>());

  const shown = useMemo(() => {
    const named = texts.map((text) => text.toLowerCase().includes(name?.toLowerCase() ?? ""));
    // What only reaches into the margin around a zoomed span is not listed.
    const margin = from === 0 ? 0 : ((to - from) * zoomMargin) / (1 + 2 * zoomMargin) / 1.001;
    const inSight = ({ at, offset = 0, seconds = 0 }: Row) => !at || (offset <= to - margin && offset + seconds >= from + margin);
    const ofKind = (row: Row) => (only === "critical" ? row.on_path : only !== "failed" || row.failed);
    return visible(spans, (row) => Boolean(named[row.name ?? 0] && ofKind(row) && inSight(row)), folded);
  }, [trace, name, only, from, to, folded]);
  const processes = useMemo(() => [...new Set(spans.map((row) => row.process ?? 0))], [trace]);
  const partKeys = useMemo(() => [...new Map(spans.flatMap(piecesOf).map(([name, , ink]) => [name, ink]))], [trace]);
  const place = useMemo(() => shown.indexOf(selected), [shown, selected]);
  const chosen = spans[selected];

  useLayoutEffect(() => {
    const box = scroller.current;
    if (!box || place < 0) return;
    const top = place * rowHeight;
    const room = box.clientHeight - rowHeight;
    // A step with the keys scrolls by a row, and a jump brings its surroundings too.
    if (top < box.scrollTop - 2 * rowHeight || top > box.scrollTop + room + 2 * rowHeight) box.scrollTop = top - room / 3;
    else box.scrollTop = Math.max(Math.min(box.scrollTop, top), top - room);
  }, [chosen && keyOf(chosen), name, only]);

  const isParent = (i: number) => (spans[i + 1]?.depth ?? 0) > (spans[i]?.depth ?? 0);
  const fold = (row: Row, closed: boolean) => {
    const next = new Set(folded);
    if (closed) next.add(keyOf(row));
    else next.delete(keyOf(row));
    setFolded(next);
  };

  const press = (e: KeyboardEvent) => {
    if (!chosen || e.altKey || e.metaKey) return;
    const next = {
      ArrowUp: place - 1,
      ArrowDown: place + 1,
      PageUp: place - 20,
      PageDown: place + 20,
      Home: 0,
      End: shown.length,
    }[e.key];
    if (next !== undefined) select(spans[shown[Math.max(0, Math.min(next, shown.length - 1))] ?? selected] as Row);
    else if (e.key === "ArrowLeft" && (!isParent(selected) || folded.has(keyOf(chosen)))) {
      select(spans.findLast((row, i) => i < selected && (row.depth ?? 0) < (chosen.depth ?? 0)) ?? chosen);
    } else if (e.key === "ArrowLeft" || e.key === "ArrowRight") fold(chosen, e.key === "ArrowLeft");
    else if (e.key === "Enter") zoom(around(chosen));
    else return;
    e.preventDefault();
  };

  const share = (s: number) => Math.max(0, Math.min((100 * (s - from)) / (to - from), 100));
  const start = Math.max(Math.min(firstBlock, Math.floor(shown.length / block)) - 1, 0) * block;
  const rows = shown.slice(start, start + 3 * block + Math.ceil(screen.height / rowHeight)).map((i, n) => {
    const row = spans[i] as Row;
    const [left, right] = [share(row.offset ?? 0), share((row.offset ?? 0) + (row.seconds ?? 0))];
    const closed = folded.has(keyOf(row));
    const classes = ["span-row", row.on_path && "critical", row.failed && "failed", row.open && "open"];
    return (
      // biome-ignore lint/a11y/useKeyWithClickEvents: the tree takes the keys for its rows
      <div
        key={i}
        id={`span-${i}`}
        class={classes.filter(Boolean).join(" ")}
        role="treeitem"
        tabIndex={-1}
        aria-level={(row.depth ?? 0) + 1}
        aria-selected={i === selected}
        aria-expanded={isParent(i) ? !closed : undefined}
        style={{ top: `${(start + n) * rowHeight}px` }}
        onClick={() => {
          select(row);
          scroller.current?.focus({ preventScroll: true });
        }}
        onDblClick={() => zoom(around(row))}
      >
        <span
          class="span-name"
          style={{ paddingLeft: `${Math.min(row.depth ?? 0, maxIndent) * 12}px` }}
          title={texts[row.name ?? 0]}
        >
          {isParent(i) ? (
            <button type="button" tabIndex={-1} aria-label={closed ? "Unfold" : "Fold"} onClick={() => fold(row, !closed)} />
          ) : (
            <i />
          )}
          {row.failed && "✕ "}
          {texts[row.name ?? 0]}
        </span>
        <span class="span-length">{row.at ? `${row.open ? "≥ " : ""}${seconds(row.seconds ?? 0)}` : "no times"}</span>
        <span class="span-track">
          {piecesOf(row).map(([name, length, ink], n, all) => {
            const start = (row.offset ?? 0) + all.slice(0, n).reduce((sum, [, before]) => sum + before, 0);
            const style = { left: `${share(start)}%`, width: `${share(start + length) - share(start)}%`, color: css(ink) };
            return <i key={name} class="part" title={`${name}: ${seconds(length)}`} style={style} />;
          })}
          {row.at && !row.parts && (
            <i
              style={{ left: `${left}%`, width: `${right - left}%`, color: css(seriesInk(processes.indexOf(row.process ?? 0))) }}
            />
          )}
        </span>
      </div>
    );
  });

  const marks = ticks(0, to - from, 6, clockSteps).filter((tick) => tick < 0.93 * (to - from));
  return (
    <div class="card waterfall">
      <div class="span-row axis">
        <span class="span-name">Span</span>
        <span class="span-length">Duration</span>
        <span class="span-track">
          {marks.map((tick) => (
            <span key={tick} style={{ left: `${share(from + tick)}%` }}>
              {from === 0 ? seconds(tick) : tick === 0 ? seconds(Math.max(from, 0)) : `+${seconds(tick)}`}
            </span>
          ))}
        </span>
      </div>
      <div
        ref={scroller}
        class="spans"
        role="tree"
        tabIndex={0}
        aria-label="Spans. Arrow keys move and fold, and Enter zooms."
        aria-activedescendant={`span-${selected}`}
        onKeyDown={press}
        onScroll={(e) => setFirstBlock(Math.floor(e.currentTarget.scrollTop / rowHeight / block))}
      >
        {shown.length === 0 && <Empty>No span here matches.</Empty>}
        <div style={{ height: `${shown.length * rowHeight}px` }}>{rows}</div>
      </div>
      <footer>
        <Legend
          items={processes.slice(0, seriesCount).map((process, i) => [texts[process] || "unnamed process", seriesInk(i)])}
        />
        {partKeys.length > 0 && <Legend items={partKeys} />}
        <span class="aside">Solid bars are on the critical path.</span>
      </footer>
    </div>
  );
}
