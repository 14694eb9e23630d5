import type { ComponentChildren } from "preact";
import { type Reply, refresh } from "../data";

export function Empty({ children }: { children: ComponentChildren }) {
  return <p class="empty">{children}</p>;
}

interface LoadedProps<T> {
  reply: Reply<T>;
  /** What is said while there is nothing to show yet. */
  doing?: string;
  children: (data: T) => ComponentChildren;
}

/** Shows a reply's data, or else that it is loading, absent or failed. */
export function Loaded<T>({ reply, doing = "Loading", children }: LoadedProps<T>) {
  const { data, failure, loading } = reply;
  if (failure?.kind === "absent") return <Empty>{failure.message}</Empty>;
  if (data === undefined && !failure) {
    return (
      <p class="loading" role="status" aria-busy="true">
        {doing}…
      </p>
    );
  }
  // Beside old data, a lost connection is left to the one notice at the top of the page.
  const showsFailure = failure && (data === undefined || failure.kind === "error");
  return (
    <>
      {showsFailure && (
        <div class="failure" role="alert">
          <span>
            {data !== undefined && "This could not be updated. "}
            {failure.message}
          </span>
          <button type="button" onClick={refresh}>
            Try again
          </button>
        </div>
      )}
      {data !== undefined && (
        <div class="loaded" aria-busy={loading}>
          {children(data)}
        </div>
      )}
    </>
  );
}

export function Notes({ label, notes }: { label: string; notes?: string[] }) {
  return notes?.map((note) => (
    <p class="note" key={note}>
      <b>{label}</b>
      <span>
        <Prose text={note} />
      </span>
    </p>
  ));
}

/** Shows a sentence of a report, in which commands stand between backticks. */
export function Prose({ text }: { text: string }) {
  return text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? <code key={i}>{part}</code> : part));
}
