import { useData } from "../data";
import { count, kindName, lengthOf, unknown, whole } from "../format";
import { Input, Pager } from "../parts/controls";
import { Numbers, Table } from "../parts/layout";
import { Age } from "../parts/live";
import { Empty, Loaded, Notes, Prose } from "../parts/states";
import { NoFindings } from "../parts/verdict";
import { href, type View } from "../route";
import type { RunList, Verdict } from "../types";
import { Welcome } from "./welcome";

const pageSize = 50;

export function Runs({ view }: { view: View }) {
  const parameters = { text: view.text, offset: view.offset, limit: pageSize };
  const list = useData<RunList>("runs", parameters);
  // Findings take an analysis, which the list does not wait for.
  const analysed = useData<RunList>("runs", { ...parameters, findings: true });
  const verdicts = new Map(analysed.data?.runs.map((run) => [run.id, run]));
  return (
    <Loaded reply={list}>
      {({ runs, total, stored, receivers, data_flag, warnings }) =>
        stored === 0 ? (
          <Welcome receivers={receivers} dataFlag={data_flag} />
        ) : (
          <>
            <div class="title">
              <div>
                <h1>Runs</h1>
                <p>{count(stored, "run")}, the last active first</p>
              </div>
              <Input label="Filter" name="text" value={view.text} hint="part of an id" size={20} />
            </div>
            <Notes
              label="Warning"
              notes={[...(warnings ?? []), ...(analysed.failure?.kind === "error" ? [analysed.failure.message] : [])]}
            />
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
                        {analysed.failure && !analysed.data ? unknown : <VerdictLine {...verdicts.get(run.id)} />}
                      </td>
                      <Numbers of={[whole(run.spans), whole(run.processes), lengthOf(run)]} />
                      <td class="number">
                        <Age time={run.end} />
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

function VerdictLine({ findings, judged = false, hints }: Partial<Verdict>) {
  if (!findings) return <span aria-busy="true">Analysing…</span>;
  if (!findings[0]) {
    return (
      <span title={hints?.join(" ")}>
        <NoFindings verdict={{ findings, judged, hints }} /> <Prose text={hints?.[0] ?? ""} />
      </span>
    );
  }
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
