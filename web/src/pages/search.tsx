import { useData } from "../data";
import { count, instant, seconds, sender } from "../format";
import { searchLink } from "../parts/header";
import { Numbers, Table } from "../parts/layout";
import { Empty, Loaded, Notes } from "../parts/states";
import { go, href, type View } from "../route";
import type { Origin } from "../types";

type Hit = Origin & { name: string; start?: string; seconds?: number; trace_id: string; span_id: string };

const examples = [
  ["status=error", "spans that failed"],
  ["name~forward rank=5", "part of a name, on one rank"],
  ["duration>2s", "long spans"],
  ["gen_ai.usage.output_tokens>=500", "any attribute of the span or its resource"],
];

export function Search({ view: { run, text } }: { view: View }) {
  return (
    <>
      <input
        key={text}
        class="query"
        type="search"
        aria-label={run ? "Search this run" : "Search all runs for spans"}
        placeholder="A span's name, the id of a trace, rollout or request, or terms such as key=value"
        defaultValue={text}
        spellcheck={false}
        onKeyDown={(e) => {
          const typed = e.currentTarget.value.trim();
          if (e.key === "Enter") go(typed ? searchLink(typed, run) : href("search", { run }));
        }}
      />
      {!text ? (
        <div class="card">
          <Table headings={["For example", "Finds"]}>
            {examples.map(([example, meaning]) => (
              <tr key={example}>
                <td>
                  <a class="id" href={href("search", { run, text: example })}>
                    {example}
                  </a>
                </td>
                <td>{meaning}</td>
              </tr>
            ))}
          </Table>
        </div>
      ) : (
        <Hits run={run} text={text} />
      )}
    </>
  );
}

/** Lists the spans that a search finds, or says why there are none. */
export function Hits({ run, text }: { run: string | undefined; text: string }) {
  const reply = useData<{ total: number; spans: Hit[]; notes?: string[] }>("search", { run, text });
  return (
    <Loaded reply={reply} doing="Searching">
      {({ total, spans, notes }) =>
        total === 0 ? (
          <>
            <Notes label="Why" notes={notes} />
            <Empty>No span {run ? "of this run " : ""}matches.</Empty>
          </>
        ) : (
          <div class="card">
            <p class="aside">
              {count(total, "span")}
              {total > spans.length ? `; these are the ${spans.length} longest.` : ", the longest first."}
            </p>
            <Table headings={["Span", ...(run ? [] : ["Run"]), "From", "Start (UTC) ", "Duration "]}>
              {spans.map((hit, i) => (
                <tr key={i}>
                  <td class="name">
                    <a
                      href={href("trace", {
                        run: hit.run,
                        id: hit.trace_id,
                        at: hit.start,
                        span: hit.span_id,
                        sender: hit.sender,
                      })}
                    >
                      {hit.name || "(no name)"}
                    </a>
                  </td>
                  {!run && <td class="name">{hit.run}</td>}
                  <td>{sender(hit)}</td>
                  <Numbers of={[instant(hit.start, 23), seconds(hit.start ? (hit.seconds ?? 0) : undefined)]} />
                </tr>
              ))}
            </Table>
          </div>
        )
      }
    </Loaded>
  );
}
