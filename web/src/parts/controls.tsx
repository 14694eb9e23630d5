// Each control stands for one parameter of the URL.
import { useEffect, useState } from "preact/hooks";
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
export function Move({ to, label, children }: { to: Changes | undefined; label?: string; children: string }) {
  return (
    <button type="button" disabled={!to} aria-label={label} title={label} onClick={() => to && change(to)}>
      {children}
    </button>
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
