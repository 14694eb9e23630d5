// What tells the reader how fresh the page is.
import { useEffect, useRef, useState } from "preact/hooks";
import { refresh } from "../data";
import { age, instant } from "../format";
import { Failure, pause, request, useConnection } from "../server";

/** Exporters send every few seconds, so asking more often gains nothing. */
const pollPeriod = 2000;
/** Metrics come every 10 s, so a run that has been quiet for longer than this is not live. */
const liveFor = 25_000;

/** Renders again every second. */
function useTicks(): void {
  const [, setTicks] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => setTicks((ticks) => ticks + 1), 1000);
    return () => clearInterval(timer);
  }, []);
}

export function Age({ time }: { time: string | undefined }) {
  useTicks();
  return <time title={`${instant(time)} UTC`}>{age(time)}</time>;
}

/** Returns the version of a run's data, or of all runs'. A failure is a version of its own, so that the page follows into it and out of it. */
async function versionOf(run: string | undefined, signal: AbortSignal): Promise<{ text: string; failed: boolean }> {
  try {
    return { text: await request("version", { run }, signal), failed: false };
  } catch (error) {
    return { text: String(error), failed: !(error instanceof Failure && error.kind === "absent") };
  }
}

/** Refreshes the page whenever its data has changed, and says so while that goes on. */
export function Live({ run }: { run: string | undefined }) {
  const [changedAt, setChangedAt] = useState(-Infinity);
  const [paused, setPaused] = useState(false);
  const known = useRef<{ text: string; failed: boolean }>(undefined);
  const connection = useConnection();
  useTicks();

  // After a refusal, each request would make the browser ask for the password again.
  const polling = !paused && connection !== "refused";
  useEffect(() => {
    if (!polling) return;
    const stop = new AbortController();
    const poll = async () => {
      while (!stop.signal.aborted) {
        const before = known.current;
        if (!document.hidden || !before) {
          const now = await versionOf(run, stop.signal);
          if (stop.signal.aborted) return;
          known.current = now;
          if (before && now.text !== before.text) {
            refresh();
            setChangedAt(before.failed || now.failed ? -Infinity : performance.now());
          }
        }
        await pause(pollPeriod);
      }
    };
    poll();
    return () => stop.abort();
  }, [run, polling]);

  if (!paused && (connection !== "ok" || performance.now() - changedAt > liveFor)) return null;
  return (
    <button
      type="button"
      class={paused ? "status" : "status live"}
      title="Pause or resume updates"
      onClick={() => setPaused(!paused)}
    >
      {paused ? "Paused" : "Live"}
    </button>
  );
}

/** Stays in view for as long as the page cannot be updated, and fetches everything again afterwards. */
export function ConnectionNotice() {
  const connection = useConnection();
  useEffect(() => (connection === "ok" ? undefined : refresh), [connection === "ok"]);
  if (connection === "ok") return null;
  return (
    <div class="notice" role="alert">
      {connection === "refused" ? (
        <>
          <span>
            <b>The server refuses this page's token,</b> so what you see is not being updated.
          </span>
          <button type="button" onClick={() => location.reload()}>
            Sign in again
          </button>
        </>
      ) : (
        <span>
          <b>The server cannot be reached,</b> so what you see is not being updated. Is <code>steplens serve</code> still running,
          and the tunnel open?
        </span>
      )}
    </div>
  );
}
