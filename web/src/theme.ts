// Colours are defined in styles/theme.css. Charts, which paint on a canvas, read them from there.
import { useEffect, useState } from "preact/hooks";
import type { Overview } from "./types";

const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const storageKey = "steplens.theme";

function show(theme: string | null): void {
  root.dataset.theme = theme ?? (prefersDark.matches ? "dark" : "light");
  dispatchEvent(new Event("themechange"));
}

/** A browser may refuse storage, as for an attachment. The choice then lasts as long as the page. */
function stored(theme?: string): string | null {
  try {
    if (theme) localStorage.setItem(storageKey, theme);
    return localStorage.getItem(storageKey);
  } catch {
    return theme ?? null;
  }
}

export function startTheme(): void {
  show(stored());
  prefersDark.addEventListener("change", () => show(stored()));
}

export function toggleTheme(): void {
  show(stored(root.dataset.theme === "dark" ? "light" : "dark"));
}

/** Returns the theme's name, and renders again when it changes. */
export function useTheme(): string | undefined {
  const [theme, setTheme] = useState(root.dataset.theme);
  useEffect(() => {
    const follow = () => setTheme(root.dataset.theme);
    addEventListener("themechange", follow);
    return () => removeEventListener("themechange", follow);
  }, []);
  return theme;
}

/** Ink is the name of a colour of the theme, such as "series-1". */
export type Ink = string;

export const css = (ink: Ink) => `var(--${ink})`;

/** Returns a function that gives each ink's colour, as #rrggbb. */
export function palette(): (ink: Ink) => string {
  const style = getComputedStyle(root);
  const known = new Map<Ink, string>();
  return (ink) => {
    // Minifying shortens #ffffff to #fff.
    const colour =
      known.get(ink) ??
      style
        .getPropertyValue(`--${ink}`)
        .trim()
        .replace(/^#(.)(.)(.)$/, "#$1$1$2$2$3$3");
    known.set(ink, colour);
    return colour;
  };
}

export const seriesCount = 8;

export const seriesInk = (index: number): Ink => (index >= 0 && index < seriesCount ? `series-${index + 1}` : "other");

/** Gives the heaviest names a colour each, but none that is too light to be seen. */
function inksByWeight(weights: [string, number][]): (name: string) => Ink {
  const total = weights.reduce((sum, [, weight]) => sum + weight, 0);
  const order = weights
    .filter(([, weight]) => weight > total / 200)
    .sort((a, b) => b[1] - a[1])
    .map(([name]) => name);
  return (name) => seriesInk(order.indexOf(name));
}

/** Work has colours and waiting has none, so that the rank that keeps the others waiting stands out. */
export function phaseInks(run: Overview): (name: string) => Ink {
  const phases = run.phases ?? [];
  const ofWork = inksByWeight(phases.filter((p) => !p.waits && !p.untraced).map((p) => [p.name, p.seconds]));
  const waits = new Set(phases.filter((p) => p.waits).map((p) => p.name));
  return (name) => (waits.has(name) ? "wait" : ofWork(name));
}

export const stageInks = (run: Overview) => inksByWeight(Object.entries(run.rollouts?.self_seconds ?? {}));
