// Requests to the server, and what they show of the connection to it.
//
// A reply may rightly take minutes, if a large run has to be analysed first. So while a request waits, the
// server's health route is probed, and the request is given up as soon as a probe gets no answer.
import { useEffect, useState } from "preact/hooks";
import { type Changes, queryOf } from "./route";

export type Connection = "ok" | "unreachable" | "refused";

export class Failure extends Error {
  /** "absent" is no fault: there is nothing to show. "error" is any that the server answered with. */
  readonly kind: "absent" | "error" | Exclude<Connection, "ok">;

  constructor(message: string, kind: Failure["kind"] = "error") {
    const text = message.replace(/^(nothing to draw|not found): /, "");
    super(`${text.charAt(0).toUpperCase()}${text.slice(1)}`.replace(/\.?\s*$/, "."));
    this.kind = kind;
  }
}

/** How long a request waits before each probe, in milliseconds. */
const probePeriod = 3000;
const probeDeadline = 10_000;
/** The server itself gives up after this long. */
const requestDeadline = 15 * 60_000;
/** A browser opens six connections to a server. Two are kept free, for the probe and for the poll of the version. */
const maxRequests = 4;
/** A proxy answers with these if it cannot reach the server. */
const proxyFailures = [502, 503, 504];

export const pause = (milliseconds: number) => new Promise<void>((resolve) => setTimeout(resolve, milliseconds));

/** This leaves out any password in the page's address, which fetch refuses. */
const urlOf = (path: string) => new URL(path, location.origin + location.pathname);

const unreachable = () => new Failure("the server cannot be reached", "unreachable");

let connection: Connection = "ok";
const connectionWatchers = new Set<(connection: Connection) => void>();

function setConnection(next: Connection): void {
  connection = next;
  for (const watcher of connectionWatchers) watcher(next);
}

/** Returns what the last request showed of the connection. */
export function useConnection(): Connection {
  const [state, setState] = useState(connection);
  useEffect(() => {
    connectionWatchers.add(setState);
    setState(connection);
    return () => connectionWatchers.delete(setState);
  }, []);
  return state;
}

let runningProbe: Promise<boolean> | undefined;

/** Resolves to whether the server answers at all. Requests that wait together share one probe. */
function probe(): Promise<boolean> {
  runningProbe ??= fetch(urlOf("healthz"), { cache: "no-store", signal: AbortSignal.timeout(probeDeadline) })
    .then(
      () => true,
      () => false,
    )
    .finally(() => {
      runningProbe = undefined;
    });
  return runningProbe;
}

/** Aborts a request, with a Failure as the reason, once there is no use in waiting for it. */
async function enforceDeadline(pending: AbortController): Promise<void> {
  const deadline = performance.now() + requestDeadline;
  await pause(probePeriod);
  while (!pending.signal.aborted) {
    if (!(await probe())) pending.abort(unreachable());
    if (performance.now() > deadline) pending.abort(new Failure("the server is up, but took too long to answer"));
    await pause(probePeriod);
  }
}

let runningRequests = 0;
const queue: (() => void)[] = [];

async function queued<T>(send: () => Promise<T>): Promise<T> {
  while (runningRequests >= maxRequests) await new Promise<void>((resolve) => queue.push(resolve));
  runningRequests++;
  try {
    return await send();
  } finally {
    runningRequests--;
    queue.shift()?.();
  }
}

async function download(url: URL, signal: AbortSignal): Promise<string> {
  const response = await fetch(url, { signal });
  const text = await response.text();
  if (response.ok) return text;
  if (response.status === 401) throw new Failure("the server refuses this page's token", "refused");
  if (proxyFailures.includes(response.status)) throw unreachable();
  if (response.headers.get("Content-Type") !== "application/json") throw new Failure(`${response.status}: ${text.slice(0, 300)}`);
  throw new Failure(JSON.parse(text).error, response.status === 404 ? "absent" : "error");
}

/** Returns the text of a data route's reply, or throws a Failure. */
export async function request(route: string, parameters: Changes, signal: AbortSignal): Promise<string> {
  const pending = new AbortController();
  const abort = () => pending.abort();
  signal.addEventListener("abort", abort);
  enforceDeadline(pending);
  const send = () => download(urlOf(`data/${route}?${queryOf(parameters)}`), pending.signal);
  try {
    const text = await (route === "version" ? send() : queued(send));
    setConnection("ok");
    return text;
  } catch (error) {
    const reason: unknown = pending.signal.reason ?? error;
    const failure = reason instanceof Failure ? reason : unreachable();
    if (!signal.aborted) setConnection(failure.kind === "unreachable" || failure.kind === "refused" ? failure.kind : "ok");
    throw failure;
  } finally {
    signal.removeEventListener("abort", abort);
    abort();
  }
}
