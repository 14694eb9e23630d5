// Data comes from the server, or in a file that `report --html` wrote, from the file itself.
import { useEffect, useRef, useState } from "preact/hooks";
import { type Changes, queryOf } from "./route";
import type { Overview } from "./types";

export const saved: { written: string; runs: { overview: Overview; pictures: Record<string, unknown> }[] } | null = JSON.parse(
  document.getElementById("saved")?.textContent ?? "null",
);

export class Failure extends Error {
  /** An absent thing is no fault: there is nothing to show. */
  readonly absent: boolean;

  constructor(message: string, absent = false) {
    const text = message.replace(/^(nothing to draw|not found): /, "");
    super(`${text.charAt(0).toUpperCase()}${text.slice(1)}`.replace(/\.?\s*$/, "."));
    this.absent = absent;
  }
}

export async function request(route: string, parameters: Changes, signal: AbortSignal): Promise<string> {
  if (saved) {
    const run = saved.runs.find((r) => r.overview.id === parameters.run);
    const found = route === "run" ? run?.overview : run?.pictures[`${route} ${parameters.finding ?? ""}`];
    if (!found) throw new Failure("there is nothing to draw here", true);
    return JSON.stringify(found);
  }
  // This leaves out any password in the page's address, which fetch refuses.
  const base = location.origin + location.pathname;
  const response = await fetch(new URL(`data/${route}?${queryOf(parameters)}`, base), { signal }).catch(() => {
    throw new Failure("the server does not answer. Is steplens serve still running, and the tunnel open");
  });
  const text = await response.text();
  if (response.ok) return text;
  const ours = response.headers.get("Content-Type") === "application/json";
  throw new Failure(ours ? JSON.parse(text).error : `${response.status}: ${text.slice(0, 300)}`, ours && response.status === 404);
}

const watchers = new Set<() => void>();

/** Has everything on the page fetched again, without showing that it does. */
export function refresh(): void {
  for (const watcher of watchers) watcher();
}

export const pause = (milliseconds: number) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export interface Reply<T> {
  data?: T;
  failure?: Failure;
  /** While it loads, data is what the last parameters gave. */
  loading: boolean;
}

/** A refresh waits this many times as long as the last took, so that a page cannot keep the server busy. */
const restFactor = 2;

/**
 * Fetches a route, and again on each refresh. Without parameters it waits.
 * Pin returns the choices that the server made, so that a refresh keeps the reader's place.
 */
export function useData<T>(route: string, parameters: Changes | undefined, pin?: (data: T) => Changes): Reply<T> {
  const key = parameters && `${route}?${queryOf(parameters)}`;
  const [state, setState] = useState<{ key?: string; data?: T; failure?: Failure }>({});
  const latest = useRef({ parameters, pin });
  latest.current = { parameters, pin };

  useEffect(() => {
    if (!key) return;
    const stop = new AbortController();
    let { parameters = {}, pin } = latest.current;
    let [last, running, again] = ["", false, false];
    const load = async () => {
      again = true;
      if (running) return;
      for (running = true; again && !stop.signal.aborted; ) {
        again = false;
        const start = performance.now();
        try {
          const text = await request(route, parameters, stop.signal);
          if (text !== last && !stop.signal.aborted) {
            const data: T = JSON.parse(text);
            [last, parameters] = [text, { ...parameters, ...pin?.(data) }];
            setState({ key, data });
          }
        } catch (error) {
          // What is on the screen is better than an error, unless it is gone.
          const failure = error instanceof Failure ? error : new Failure(String(error));
          if (!stop.signal.aborted && (!last || failure.absent)) {
            last = "";
            setState({ key, failure });
          }
        }
        await pause(restFactor * (performance.now() - start));
      }
      running = false;
    };
    load();
    watchers.add(load);
    return () => {
      watchers.delete(load);
      stop.abort();
    };
  }, [key, route]);
  const loading = state.key !== key || !key;
  return { data: state.data, failure: loading ? undefined : state.failure, loading };
}
