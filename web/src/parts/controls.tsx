// Each control stands for one parameter of the URL.
import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { Reply } from "../data";
import { whole } from "../format";
import { type Changes, change, type View } from "../route";

/** A new filter starts at the first page. */
const filter = (changes: Changes) => change({ offset: undefined, ...changes });

interface FieldProps {
  label: string;
  name: string;
  value: string | number | undefined;
  /** Other parameters that change with it. */
  also?: Changes;
}

export function Select({ label, name, value, options }: FieldProps & { options: [value: string, text: string][] }) {
  return (
    <label class="field">
      {label}
      <select name={name} value={value ?? ""} onChange={(e) => filter({ [name]: e.currentTarget.value })}>
        {options.map(([option, text]) => (
          <option key={option} value={option}>
            {text}
          </option>
        ))}
      </select>
    </label>
  );
}

/** Applies its text on Enter, or when it loses the focus. Until then, a refresh leaves the text alone. */
export function Input({ label, name, value, also, hint, size = 6 }: FieldProps & { hint?: string; size?: number }) {
  const [text, setText] = useState(String(value ?? ""));
  useEffect(() => setText(String(value ?? "")), [value]);
  return (
    <label class="field">
      {label}
      <input
        name={name}
        value={text}
        style={{ width: `${size + 3}ch` }}
        placeholder={hint}
        autocomplete="off"
        spellcheck={false}
        onInput={(e) => setText(e.currentTarget.value)}
        onChange={(e) => filter({ ...also, [name]: e.currentTarget.value.trim() })}
      />
    </label>
  );
}

/** A button that changes parameters, and is disabled if there are none to change. */
export function Move({ to, children }: { to: Changes | undefined; children: string }) {
  return (
    <button type="button" disabled={!to} onClick={() => to && change(to)}>
      {children}
    </button>
  );
}

interface StepperProps<S> {
  /** What is stepped through, such as "step". */
  noun: string;
  reply: Reply<{ previous?: S; next?: S }>;
  /** Returns the parameters that choose one. */
  choose: (step: S) => Changes;
  /** What stands between the two buttons. */
  children?: ComponentChildren;
}

/** Buttons for the previous and the next of something. Only a reply says which those are, so clicks that come before it are kept. */
export function Stepper<S>({ noun, reply: { data, loading }, choose, children }: StepperProps<S>) {
  // The clicks that are yet to be followed count up for "next" and down for "previous". A reply is moved from only once.
  const pending = useRef<{ clicks: number; movedFrom?: unknown }>({ clicks: 0 }).current;
  const move = () => {
    if (loading || pending.clicks === 0 || (data && data === pending.movedFrom)) return;
    const to = pending.clicks > 0 ? data?.next : data?.previous;
    if (to === undefined) {
      pending.clicks = 0;
      return;
    }
    pending.clicks -= Math.sign(pending.clicks);
    pending.movedFrom = data;
    filter(choose(to));
  };
  useEffect(move, [data, loading]);
  const button = (label: string, arrow: string, to: S | undefined, direction: number) => (
    <button
      type="button"
      disabled={!loading && to === undefined}
      aria-label={label}
      title={label}
      onClick={() => {
        pending.clicks += direction;
        move();
      }}
    >
      {arrow}
    </button>
  );
  return (
    <>
      {button(`Previous ${noun}`, "←", data?.previous, -1)}
      {children}
      {button(`Next ${noun}`, "→", data?.next, 1)}
    </>
  );
}

export function Pager({ view, total, size }: { view: View; total: number; size: number }) {
  const offset = Number(view.offset ?? 0);
  const last = Math.max(Math.ceil(total / size) - 1, 0) * size;
  if (last === 0 && offset === 0) return null;
  return (
    <nav class="pager" aria-label="Pages">
      <span>
        {whole(Math.min(offset + 1, total))}–{whole(Math.min(offset + size, total))} of {whole(total)}
      </span>
      <Move to={offset > 0 ? { offset: undefined } : undefined}>First</Move>
      <Move to={offset > 0 ? { offset: Math.max(offset - size, 0) } : undefined}>Previous</Move>
      <Move to={offset < last ? { offset: offset + size } : undefined}>Next</Move>
      <Move to={offset < last ? { offset: last } : undefined}>Last</Move>
    </nav>
  );
}
