import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { useData } from "../data";
import { instant, seconds, signed } from "../format";
import { Attributes, Bar } from "../parts/layout";
import { Loaded } from "../parts/states";
import { piecesOf } from "../pictures/waterfall";
import { href } from "../route";
import type { Attribute, Log, Origin, Row } from "../types";
import { LogLines } from "./logs";

interface Span extends Partial<Origin> {
  kind?: string;
  scope?: string;
  error?: string;
  attributes?: Attribute[];
  resource?: Attribute[];
  events?: { name: string; time?: string; attributes: Attribute[] }[];
  links?: { trace_id: string; span_id: string; attributes: Attribute[] }[];
  logs: { total: number; logs: Log[] };
}

/** A held arrow key passes a span in less than this, and asks for none of them. */
const settling = 80;

function Section({
  title,
  count,
  closed,
  children,
}: {
  title: string;
  count?: number;
  closed?: boolean;
  children: ComponentChildren;
}) {
  if (!count) return null;
  return (
    <details open={!closed}>
      <summary>
        {title} <span class="tag">{count}</span>
      </summary>
      {children}
    </details>
  );
}

export function SpanPanel({ row, texts, run }: { row: Row; texts: string[]; run: string | undefined }) {
  const wanted = { trace: texts[row.trace ?? 0], span: row.id, sender: texts[row.sender ?? 0], at: row.at };
  const [asked, setAsked] = useState(wanted);
  useEffect(() => {
    const timer = setTimeout(() => setAsked(wanted), settling);
    return () => clearTimeout(timer);
  }, [wanted.trace, wanted.span, wanted.sender, wanted.at]);
  const reply = useData<Span>("span", { run, ...asked });
  const pieces = piecesOf(row);
  const began = Number(row.at) / 1e6;
  const times: [string, string | false | undefined][] = [
    [row.open ? "Open for" : "Duration", row.at ? seconds(row.seconds ?? 0) : "impossible times"],
    ["Self time", row.at && seconds(row.self ?? 0)],
    ["On the critical path", row.on_path && seconds(row.critical ?? 0)],
    ["Start (UTC)", row.at && instant(new Date(began).toISOString(), 23)],
    ["Process", texts[row.process ?? 0]],
    ["Span id", row.id],
  ];
  return (
    <aside class="card span" aria-label="The selected span">
      <h3>{texts[row.name ?? 0]}</h3>
      <Attributes of={times.flatMap(([key, value]) => (value ? [{ key, value }] : []))} />
      <Section title="Where the request's time went" count={pieces.length}>
        <Bar pieces={pieces} whole={pieces.reduce((sum, [, length]) => sum + length, 0)} />
        <Attributes of={pieces.map(([key, length]) => ({ key, value: seconds(length) }))} />
      </Section>
      <Loaded
        reply={{
          ...reply,
          loading: reply.loading || asked.span !== row.id || asked.sender !== wanted.sender || asked.at !== row.at,
        }}
      >
        {(span) => (
          <>
            {span.error && <pre class="failed">{span.error}</pre>}
            <Section title="Attributes" count={span.attributes?.length}>
              <Attributes of={span.attributes ?? []} />
            </Section>
            <Section title="Events" count={span.events?.length}>
              {span.events?.map((event, i) => (
                <div key={i}>
                  <h4>
                    {event.name}{" "}
                    <span class="aside">
                      {event.time && row.at && signed(seconds((Date.parse(event.time) - Math.floor(began)) / 1000))}
                    </span>
                  </h4>
                  <Attributes of={event.attributes} />
                </div>
              ))}
            </Section>
            <Section title="Links" count={span.links?.length}>
              {span.links?.map((link, i) => (
                <div key={i}>
                  <a class="id" href={href("trace", { id: link.trace_id, span: link.span_id })}>
                    {link.trace_id}
                  </a>
                  <Attributes of={link.attributes} />
                </div>
              ))}
            </Section>
            <Section title="Logs" count={span.logs.total}>
              <LogLines logs={span.logs.logs} />
            </Section>
            <Section title="Resource" count={span.resource?.length} closed>
              <Attributes of={span.resource ?? []} />
            </Section>
            <p class="aside">
              {[
                span.kind && `A ${span.kind} span`,
                span.scope && `From ${span.scope}`,
                span.run !== run && span.run && `In run ${span.run}`,
              ]
                .filter(Boolean)
                .join(" · ")}
            </p>
          </>
        )}
      </Loaded>
    </aside>
  );
}
