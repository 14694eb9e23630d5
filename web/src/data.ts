// Data comes from the server, or in a file that `report --html` wrote, from the file itself.
import { useEffect, useRef, useState } from "preact/hooks";
import { type Changes, queryOf } from "./route";
import { Failure, pause, request } from "./server";
import type { Overview } from "./types";

export const saved: { written: string; runs: { overview: Overview; pictures: Record<string, unknown> }[] } | null = JSON.parse(
  document.getElementById("saved")?.textContent ?? "null",
);

async function textOf(route: string, parameters: Changes, signal: AbortSignal): Promise<string> {
  if (!saved) return request(route, parameters, signal);
  const run = saved.runs.find((r) => r.overview.id === parameters.run);
  const found = run?.pictures[`${route} ${parameters.finding ?? ""}`];
  if (!found) throw new Failure("there is nothing to draw here", "absent");
  return JSON.stringify(found);
}

const watchers = new Set<() => void>();

/** Fetches everything on the page again, without marking it as loading. */
export function refresh(): void {
  for (const watcher of watchers) watcher();
}

export interface Reply<T> {
  data?: T;
  /** If there is data too, that is from before a refresh which failed. */
  failure?: Failure;
  /** While it loads, data is what the last parameters gave. */
  loading: boolean;
}

/** A refresh waits this many times as long as the last took, so that a page cannot keep the server busy. */
const restFactor = 2;
/** A request that waited for a server which was away must not delay the next for long. */
const maxRest = 5000;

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
    let lastText: string | undefined;
    const loadOnce = async () => {
      try {
        const text = await textOf(route, parameters, stop.signal);
        if (text === lastText || stop.signal.aborted) return;
        const data: T = JSON.parse(text);
        lastText = text;
        parameters = { ...parameters, ...pin?.(data) };
        setState({ key, data });
      } catch (error) {
        if (stop.signal.aborted) return;
        const failure = error instanceof Failure ? error : new Failure(String(error));
        lastText = undefined;
        setState((old) => ({ key, failure, data: old.key === key && failure.kind !== "absent" ? old.data : undefined }));
      }
    };
    let running = false;
    let wanted = false;
    const load = async () => {
      wanted = true;
      if (running) return;
      running = true;
      while (wanted && !stop.signal.aborted) {
        wanted = false;
        const start = performance.now();
        await loadOnce();
        await pause(Math.min(restFactor * (performance.now() - start), maxRest));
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
