import { useData } from "../data";
import { age, count, instant, kindName, seconds, unixSeconds, whole } from "../format";
import { Input, Pager } from "../parts/controls";
import { Numbers, Table } from "../parts/layout";
import { Empty, Loaded, Notes } from "../parts/states";
import { href, type View } from "../route";
import type { RunList, Summary } from "../types";
import { Welcome } from "./welcome";

const pageSize = 50;

export const lengthOf = ({ start, end }: Summary) => seconds(start && end ? unixSeconds(end) - unixSeconds(start) : undefined);

export function Runs({ view }: { view: View }) {
  const parameters = { text: view.text, offset: view.offset, limit: pageSize };
  const list = useData<RunList>("runs", parameters);
  // Findings take an analysis, which the list does not wait for.
  const analysed = useData<RunList>("runs", { ...parameters, findings: true });
  const findings = new Map(analysed.data?.runs.map((run) => [run.id, run.findings]));
  return (
    <Loaded reply={list}>
      {({ runs, total, stored, receivers, warnings }) =>
        stored === 0 ? (
          <Welcome receivers={receivers} />
        ) : (
          <>
            <div class="title">
              <div>
                <h1>Runs</h1>
                <p>{count(stored, "run")}, the last active first</p>
              </div>
              <Input label="Filter" name="text" value={view.text} hint="part of an id" size={20} />
            </div>
            <Notes label="Warning" notes={[...(warnings ?? []), ...(analysed.failure ? [analysed.failure.message] : [])]} />
            <div class="card runs">
              {runs.length === 0 ? (
                <Empty>No run has that in its id.</Empty>
              ) : (
                <Table headings={["Run", "Findings", "Spans ", "Processes ", "Length ", "Last active "]}>
                  {runs.map((run) => (
                    <tr key={run.id}>
                      <td class="name">
                        <a href={href("findings", { run: run.id })}>{run.id}</a>
                      </td>
                      <td class="verdict">
                        <Verdict findings={findings.get(run.id)} />
                      </td>
                      <Numbers of={[whole(run.spans), whole(run.processes), lengthOf(run)]} />
                      <td class="number" title={`${instant(run.end)} UTC`}>
                        {age(run.end)}
                      </td>
                    </tr>
                  ))}
                </Table>
              )}
              <Pager view={view} total={total} size={pageSize} />
            </div>
          </>
        )
      }
    </Loaded>
  );
}

function Verdict({ findings }: { findings: RunList["runs"][number]["findings"] }) {
  if (!findings) return <span aria-busy="true">Analysing…</span>;
  if (!findings[0]) return "None";
  return (
    <>
      {[...new Set(findings.map((f) => f.kind))].map((kind) => (
        <span key={kind} class="kind">
          {kindName(kind)}
        </span>
      ))}
      <span title={findings[0].summary}>{findings[0].summary}</span>
    </>
  );
}
