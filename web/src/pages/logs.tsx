import { useData } from "../data";
import { instant, sender } from "../format";
import { Input, Pager, Select } from "../parts/controls";
import { Attributes } from "../parts/layout";
import { Empty, Loaded } from "../parts/states";
import { href, type View } from "../route";
import type { Log } from "../types";

const pageSize = 100;

export function Logs({ view }: { view: View }) {
  const { run, rank, severity, text, order, offset } = view;
  const reply = useData<{ total: number; logs: Log[] }>("logs", { run, rank, severity, text, order, offset, limit: pageSize });
  const atLeast = ["debug", "info", "warn", "error", "fatal"].map((s): [string, string] => [
    s,
    s === "fatal" ? s : `${s} and above`,
  ]);
  return (
    <>
      <div class="controls">
        <Input label="Text" name="text" value={text} size={28} />
        <Input label="Rank" name="rank" value={rank} size={4} />
        <Select label="Severity" name="severity" value={severity} options={[["", "any"], ...atLeast]} />
        <Select
          label="Order"
          name="order"
          value={order}
          options={[
            ["", "oldest first"],
            ["desc", "newest first"],
          ]}
        />
      </div>
      <Loaded reply={reply}>
        {({ total, logs }) =>
          total === 0 ? (
            <Empty>
              {(rank ?? severity ?? text)
                ? "No log matches."
                : "This run sent no logs. Turn on its OTLP log exporter; for nemo-lens, set NEMO_LENS_LOGS_ENABLED=1."}
            </Empty>
          ) : (
            <div class="card">
              <LogLines logs={logs} linked />
              <Pager view={view} total={total} size={pageSize} />
            </div>
          )
        }
      </Loaded>
    </>
  );
}

/** Ranks may share ids, so the server is told whose log it is and when it was made. */
const traceOf = (log: Log) =>
  href("trace", { run: log.run, id: log.trace_id, at: log.time, log_span: log.span_id, log_sender: log.sender });

export function LogLines({ logs, linked }: { logs: Log[]; linked?: boolean }) {
  const seen = new Map<string, number>();
  return (
    <div class="logs">
      {logs.map((log) => {
        // A line that is open stays open when others arrive before it.
        const key = [log.time, sender(log), log.body].join();
        seen.set(key, (seen.get(key) ?? 0) + 1);
        return (
          <details key={`${key} ${seen.get(key)}`}>
            <summary>
              <time>{linked ? instant(log.time, 23) : instant(log.time, 23).slice(11)}</time>
              {linked && <span class="who">{sender(log)}</span>}
              <span class={`severity ${log.severity ?? ""}`}>{log.severity}</span>
              <span class="line">
                {[log.event, log.body].filter(Boolean).join(": ") || log.attributes.map((a) => `${a.key}=${a.value}`).join(" ")}
              </span>
            </summary>
            {log.body && <pre>{log.body}</pre>}
            <Attributes of={log.attributes} />
            {linked && log.trace_id && <a href={traceOf(log)}>Open its trace</a>}
          </details>
        );
      })}
    </div>
  );
}
