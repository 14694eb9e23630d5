import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { seconds, whole } from "../format";
import { css, type Ink } from "../theme";
import type { Attribute, Dist } from "../types";

interface FigureProps {
  title: string;
  /** How to read it. */
  caption?: string;
  controls?: ComponentChildren;
  children: ComponentChildren;
}

export function Figure({ title, caption, controls, children }: FigureProps) {
  return (
    <section class="figure" aria-label={title}>
      <header>
        <div>
          <h3>{title}</h3>
          {caption && <p>{caption}</p>}
        </div>
        {controls && <div class="controls">{controls}</div>}
      </header>
      {children}
    </section>
  );
}

/** Returns a ref for an element, and its width once that is known. */
export function useWidth() {
  const ref = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const measure = () => setWidth(ref.current?.clientWidth ?? 0);
    const observer = new ResizeObserver(measure);
    if (ref.current) observer.observe(ref.current);
    measure();
    return () => observer.disconnect();
  }, []);
  return [ref, width] as const;
}

/** Returns the value, or while frozen, the value from before. A picture must not change under a drag. */
export function useFrozen<T>(value: T, frozen: boolean): T {
  const kept = useRef(value);
  if (!frozen) kept.current = value;
  return kept.current;
}

export type Key = [text: string, ink: Ink, shape?: "dot" | "diamond" | "striped"];

export const gapKey: Key = ["steps without data", "other", "striped"];

export function Legend({ items }: { items: Key[] }) {
  return (
    <ul class="legend">
      {items.map(([text, ink, shape]) => (
        <li key={text}>
          <i class={shape} style={{ color: css(ink) }} />
          {text}
        </li>
      ))}
    </ul>
  );
}

export type Piece = [name: string, seconds: number, ink: Ink];

/** A bar of pieces end to end. Whole is the length that would fill it. */
export function Bar({ pieces, whole }: { pieces: Piece[]; whole: number }) {
  return (
    <div class="bar" role="img" aria-label={pieces.map(([name, length]) => `${name} ${seconds(length)}`).join(", ")}>
      {pieces.map(([name, length, ink]) => (
        <i
          key={name}
          title={`${name}: ${seconds(length)}`}
          style={{ width: `${(100 * length) / whole}%`, background: css(ink) }}
        />
      ))}
    </div>
  );
}

/** A table. Headings that end in a space are those of numbers, and stand to the right. */
export function Table({ headings, children }: { headings: ComponentChildren[]; children: ComponentChildren }) {
  const table = useRef<HTMLTableElement>(null);
  // On a phone, the style sheet shows each cell with its heading.
  useLayoutEffect(() => {
    const [head, ...rows] = table.current?.rows ?? [];
    for (const cell of rows.flatMap((row) => [...row.cells])) {
      const heading = head?.cells[cell.cellIndex]?.textContent.trim();
      if (heading) cell.dataset.heading = heading;
    }
  });
  return (
    <div class="table">
      <table ref={table}>
        <thead>
          <tr>
            {headings.map((heading, i) =>
              typeof heading === "string" ? (
                <th key={i} class={heading.endsWith(" ") ? "number" : undefined}>
                  {heading}
                </th>
              ) : (
                heading
              ),
            )}
          </tr>
        </thead>
        <tbody>{children}</tbody>
      </table>
    </div>
  );
}

export function Numbers({ of }: { of: string[] }) {
  return of.map((text, i) => (
    <td key={i} class="number">
      {text}
    </td>
  ));
}

export interface DistRow {
  name: string;
  dist: Dist;
  ink?: Ink;
  tag?: string;
  marked?: boolean;
}

export function DistTable({ of, rows }: { of: string; rows: DistRow[] }) {
  return (
    <Table headings={[of, "Count ", "Mean ", "p50 ", "p90 ", "p95 ", "p99 ", "Max "]}>
      {rows.map(({ name, dist: d, ink, tag, marked }) => (
        <tr key={name} class={marked ? "marked" : undefined}>
          <td class="name">
            {ink && <i class="swatch" style={{ background: css(ink) }} />}
            {name} {tag && <span class="tag">{tag}</span>}
          </td>
          <Numbers of={[whole(d.count), ...[d.mean, d.p50, d.p90, d.p95, d.p99, d.max].map(seconds)]} />
        </tr>
      ))}
    </Table>
  );
}

export function Attributes({ of }: { of: Attribute[] }) {
  return (
    <dl class="attributes">
      {of.map(({ key, value }, i) => (
        <div key={i} class={value.includes("\n") ? "long" : undefined}>
          <dt>{key}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}
