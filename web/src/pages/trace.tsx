import { useMemo } from "preact/hooks";
import { useData } from "../data";
import { count, figure, instant, seconds } from "../format";
import { Input, Move, Select } from "../parts/controls";
import { Table } from "../parts/layout";
import { Empty, Loaded, Notes } from "../parts/states";
import { around, Waterfall } from "../pictures/waterfall";
import { change, href, type View } from "../route";
import type { Match, Range, Row, Trace } from "../types";
import { Hits } from "./search";
import { SpanPanel } from "./span";

export function TracePage({ view }: { view: View }) {
  const { run, id, at, rank, seconds, log_span, log_sender } = view;
  const reply = useData<Trace>("trace", { run, id, at, rank, seconds, span: log_span, log_sender });
  if (id && view.or_name && reply.failure?.kind === "absent") {
    return (
      <>
        <Empty>{reply.failure.message} Spans were searched by name instead.</Empty>
        <Hits run={run} text={id} />
      </>
    );
  }
  return (
    <Loaded reply={reply} doing="Finding the trace">
      {(trace) =>
        trace.match ? (
          <>
            {view.stopped && <LastStepNote view={view} />}
            <Tree key={trace.match.id} trace={trace} match={trace.match} view={view} />
          </>
        ) : (
          <Choices choices={trace.choices ?? []} />
        )
      }
    </Loaded>
  );
}

function LastStepNote({ view }: { view: View }) {
  return (
    <p class="note">
      <b>Note</b>
      <span>
        This is step {view.before}, the last that finished before the {view.stopped === "crash" ? "crash" : "hang"}, so it may
        well look healthy. A span is stored only when it ends.{" "}
        <a href={href("training", { run: view.run, step: "end" })}>See where each rank stopped.</a>
      </span>
    </p>
  );
}

function Choices({ choices }: { choices: Match[] }) {
  return (
    <div class="card">
      <p class="aside">Several things have that id. Choose one.</p>
      <Table headings={["What", "Run", "Details", "Start (UTC)"]}>
        {choices.map((m, i) => (
          <tr key={i}>
            <td class="name">
              <a href={href("trace", { run: m.run, id: m.id, at: m.start ?? 0 })}>{`${m.kind} ${m.id}`}</a>
            </td>
            <td class="name">{m.run}</td>
            <td>{m.process ?? m.rollout?.status}</td>
            <td>{instant(m.start)}</td>
          </tr>
        ))}
      </Table>
    </div>
  );
}

/**
 * Returns the index of the span that the URL names, or -1 for a log whose span has not arrived.
 * Ids may repeat, so the sender and then the start decide among the spans that have the id.
 */
function selectedIn({ spans = [], texts = [], selected }: Trace, { span, sender, began, at, log_sender }: View): number {
  if (!span) {
    const failed = spans.findIndex((row) => row.failed && row.depth);
    return selected ?? (log_sender ? -1 : Math.max(failed, 0));
  }
  const milliseconds = began ? Number(began) / 1e6 : Date.parse(at ?? "");
  let best = 0;
  let bestDistance = Infinity;
  spans.forEach((row, i) => {
    if (row.id !== span || (sender && texts[row.sender ?? 0] !== sender)) return;
    const apart = Math.abs(Number(row.at) / 1e6 - milliseconds);
    const distance = began && row.at === began ? -1 : Number.isNaN(apart) ? Number.MAX_VALUE : apart;
    if (distance < bestDistance) {
      best = i;
      bestDistance = distance;
    }
  });
  return best;
}

/** A span that would be drawn narrower than this share of the trace is zoomed in on at first. */
const tooNarrow = 0.05;

function Tree({ trace, match, view }: { trace: Trace; match: Match; view: View }) {
  const { spans = [], texts = [], seconds: total = 0 } = trace;
  const selected = useMemo(() => selectedIn(trace, view), [trace, view.span, view.sender, view.began]);
  // One trace may hold a whole job. The first zoom is on the outermost span around the one sought that is still short.
  const first = useMemo((): Range | undefined => {
    let at = -1;
    let depth = Infinity;
    for (let i = trace.selected ?? (view.span ? selected : -1); i >= 0; i--) {
      const row = spans[i] as Row;
      if ((row.depth ?? 0) >= depth) continue;
      depth = row.depth ?? 0;
      if ((row.seconds ?? 0) < tooNarrow * total && depth > 0) at = i;
    }
    return at >= 0 && spans.length > 100 ? around(spans[at] as Row) : undefined;
  }, []);
  const [from, to] = (view.zoom ?? "").split("_").map(Number);
  const chosen: Range | undefined = from !== undefined && to !== undefined && to > from ? [from, to] : undefined;
  const zoom = chosen ?? (view.zoom === "all" ? undefined : first);
  const zoomTo = (range: Range) => ({ zoom: range.map((s) => Number(s.toFixed(9))).join("_") });
  const row = spans[selected];
  const r = match.rollout;
  const facts = [
    `${seconds(total)}, ${count(spans.length, "span")}`,
    match.start && `${instant(match.start)} UTC`,
    r?.status,
    r?.step !== undefined && `step ${r.step}`,
    r?.reward !== undefined && `reward ${figure(r.reward)}`,
    match.process,
  ];
  return (
    <>
      <div class="title trace">
        <div>
          <h2>
            {match.kind} <span class="id">{match.id}</span>
          </h2>
          <p>
            {facts.filter(Boolean).join(" · ")}
            {" · "}
            {view.run ? (
              <a
                href={href("trace", { id: match.id, at: match.start })}
                title="Add what other runs, such as a gateway's, have of it"
              >
                across all runs
              </a>
            ) : (
              <a href={href("findings", { run: match.run })}>run {match.run}</a>
            )}
          </p>
        </div>
        <div class="controls">
          <Input label="Find" name="name" value={view.name} hint="span name" size={12} />
          <Select
            label="Show"
            name="only"
            value={view.only}
            options={[
              ["", "all spans"],
              ["critical", "the critical path"],
              ["failed", "failed spans"],
            ]}
          />
          <Move to={row?.at ? zoomTo(around(row)) : undefined}>Zoom to span</Move>
          <Move to={zoom && { zoom: "all" }}>Zoom out</Move>
        </div>
      </div>
      <Notes label="Error" notes={r?.error ? [r.error] : undefined} />
      <Notes label="Note" notes={trace.notes} />
      {spans.length > 0 ? (
        <div class="trace-panes">
          <Waterfall
            trace={trace}
            selected={selected}
            range={zoom ?? [0, total || 1e-6]}
            name={view.name}
            only={view.only}
            select={(row) => change({ span: row.id, sender: texts[row.sender ?? 0], began: row.at }, true)}
            zoom={(range) => change(zoomTo(range))}
          />
          {row && <SpanPanel row={row} texts={texts} run={view.run} />}
        </div>
      ) : (
        <Empty>None of its spans has arrived yet.</Empty>
      )}
    </>
  );
}
