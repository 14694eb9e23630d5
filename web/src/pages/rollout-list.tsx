import { Fragment } from "preact";
import { useData } from "../data";
import { count, figure, seconds, stepName, unknown, whole } from "../format";
import { Input, Move, Pager, Select } from "../parts/controls";
import { Bar, Figure, Numbers, Table } from "../parts/layout";
import { Empty, Loaded } from "../parts/states";
import type { PictureProps } from "../pictures/picture";
import { piecesOf } from "../pictures/rollout-bars";
import { change, href } from "../route";
import { stageInks } from "../theme";
import type { Rollout } from "../types";

const pageSize = 25;

export function RolloutList({ run, view }: PictureProps) {
  // The step is the one that the pictures above show.
  const { status, group, worker, step, round, min_reward, max_reward, min_seconds, max_seconds } = view;
  const { offset, sort = "seconds", order = "desc" } = view;
  const filters = { status, group, worker, step, round, min_reward, max_reward, min_seconds, max_seconds };
  const reply = useData<{ total: number; rollouts: Rollout[] }>("rollouts", {
    run: run.id,
    ...filters,
    sort,
    order,
    offset,
    limit: pageSize,
  });
  const inkOf = stageInks(run);
  const heading = (text: string, by: string, isNumber = true) => (
    <th
      key={by}
      class={isNumber ? "number" : undefined}
      aria-sort={sort === by ? (order === "asc" ? "ascending" : "descending") : undefined}
    >
      <button
        type="button"
        onClick={() => change({ sort: by, order: sort === by && order === "desc" ? "asc" : "desc", offset: undefined })}
      >
        {text}
      </button>
    </th>
  );
  const headings = [
    heading("Rollout", "id", false),
    heading("Status", "status", false),
    "Stages",
    heading("Duration", "seconds"),
    heading("Step", "step"),
    heading("Group", "group"),
    heading("Reward", "reward"),
    heading("Tokens", "tokens"),
  ];
  const chosen = (step ?? round) && stepName({ step: step ? Number(step) : undefined, round: Number(round ?? 1) });
  return (
    <Figure
      title="Rollouts"
      caption={reply.data && !reply.loading ? `${count(reply.data.total, "rollout")}${chosen ? ` in ${chosen}` : ""}` : "\u00a0"}
      controls={chosen && <Move to={{ step: undefined, round: undefined, offset: undefined }}>All steps</Move>}
    >
      <div class="controls">
        <Select
          label="Status"
          name="status"
          value={status}
          options={[
            ["", "any"],
            ...Object.entries(run.rollouts?.status ?? {}).map(([s, n]): [string, string] => [s, `${s} (${whole(n)})`]),
          ]}
        />
        <Input label="Step" name="step" value={step} also={{ round: undefined }} hint="all" size={4} />
        <Input label="Group" name="group" value={group} />
        <Input label="Worker" name="worker" value={worker} size={14} />
        <Input label="Reward" name="min_reward" value={min_reward} hint="from" size={4} />
        <Input label="to" name="max_reward" value={max_reward} size={4} />
        <Input label="Seconds" name="min_seconds" value={min_seconds} hint="from" size={4} />
        <Input label="to" name="max_seconds" value={max_seconds} size={4} />
      </div>
      <Loaded reply={reply}>
        {({ total, rollouts }) => {
          const longest = Math.max(...rollouts.map((r) => piecesOf(r, inkOf).reduce((sum, [, s]) => sum + s, 0)));
          return (
            <>
              {rollouts.length === 0 ? (
                <Empty>No rollout matches.</Empty>
              ) : (
                <Table headings={headings}>
                  {rollouts.map((r) => (
                    <Fragment key={r.id + r.start}>
                      <tr>
                        <td class="name">
                          <a href={href("trace", { run: run.id, id: r.id, at: r.start })}>{r.id}</a>
                        </td>
                        <td class={r.error ? "failed" : undefined}>{r.status}</td>
                        <td class="stretch">
                          <Bar pieces={piecesOf(r, inkOf)} whole={longest} />
                        </td>
                        <Numbers
                          of={[
                            seconds(r.seconds),
                            String(r.step ?? unknown),
                            r.group ?? unknown,
                            figure(r.reward),
                            whole(r.output_tokens),
                          ]}
                        />
                      </tr>
                      {r.error && (
                        <tr class="reason">
                          <td class="text failed" colSpan={headings.length}>
                            {r.error}
                          </td>
                        </tr>
                      )}
                    </Fragment>
                  ))}
                </Table>
              )}
              <Pager view={view} total={total} size={pageSize} />
            </>
          );
        }}
      </Loaded>
    </Figure>
  );
}
