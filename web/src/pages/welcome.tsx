import { useState } from "preact/hooks";
import type { RunList } from "../types";

/** Returns a receiver's URL as a job would write it. One that listens everywhere is reached as this page was. */
const reachable = (url: string) => url.replace(/\/\/(0\.0\.0\.0|\[::\]):/, `//${location.hostname}:`);

interface Props {
  receivers: RunList["receivers"];
  dataFlag: string | undefined;
}

const command = (...words: (string | undefined)[]) => ["steplens", ...words].filter(Boolean).join(" ");

function recipes({ receivers: { grpc, http }, dataFlag }: Props): [producer: string, note: string, lines: string][] {
  // Either port takes either protocol.
  const url = reachable(grpc ?? http ?? "http://127.0.0.1:4317");
  const endpoint = `export OTEL_EXPORTER_OTLP_ENDPOINT=${url}`;
  const replica = "export OTEL_RESOURCE_ATTRIBUTES=service.instance.id=replica-0";
  return [
    [
      "Any PyTorch job",
      "No change to its code.",
      `steplens run --server ${reachable(http ?? url)} -- \\\n  torchrun --nproc-per-node 4 train.py`,
    ],
    [
      "nemo-lens and Megatron",
      "Every rank must export, or ranks cannot be compared. The last line lets a hang be noticed.",
      `${endpoint}\nexport NEMO_LENS_ENABLED=1 NEMO_LENS_SPAN_GROUPS=per_step\nexport NEMO_LENS_EXPORT_STRATEGY=all_ranks\nexport OTEL_PYTHON_SDK_INTERNAL_METRICS_ENABLED=true`,
    ],
    [
      "XTuner",
      "Set TraceConfig(enabled=True, enable_rollout_trace=True). It writes files. To follow them, start this server again like this.",
      command("serve", dataFlag, "OUTPUT/RUN/traces"),
    ],
    [
      "TensorRT-LLM",
      "Its options file needs return_perf_metrics: true.",
      `${replica}\nexport OTEL_EXPORTER_OTLP_TRACES_INSECURE=${url.startsWith("http:")}\ntrtllm-serve MODEL --otlp_traces_endpoint ${url}`,
    ],
    ["vLLM", "Give each replica a name of its own.", `${replica}\nvllm serve MODEL --otlp-traces-endpoint ${url}`],
    [
      "SGLang",
      "It takes a host and a port.",
      `python -m sglang.launch_server --model-path MODEL \\\n  --enable-trace --otlp-traces-endpoint ${url.replace(/^\w+:\/\//, "")}`,
    ],
    [
      "A server or an agent that you cannot change",
      "Point its clients at the gateway, on port 4400.",
      `${endpoint}\nsteplens gateway --upstream http://127.0.0.1:8000`,
    ],
    [
      "The Go library, or any OpenTelemetry SDK",
      "The id names the run.",
      `${endpoint}\nexport OTEL_RESOURCE_ATTRIBUTES=steplens.run.id=my-run\nexport STEPLENS_ENABLED=1`,
    ],
  ];
}

export function Welcome({ receivers, dataFlag }: Props) {
  const [copied, setCopied] = useState<string>();
  return (
    <>
      <div class="title">
        <div>
          <h1>No runs yet</h1>
          <p>
            Point a job here, and it appears on this page by itself. For files that you already have, use{" "}
            <code>{command("import", dataFlag, "PATH")}</code>
            {dataFlag?.startsWith("--store") && ", with the credentials that this server was given"}.
          </p>
        </div>
      </div>
      {!receivers.grpc && !receivers.http && (
        <p class="note">This server's OTLP ports are off, so these lines name the default one.</p>
      )}
      <div class="halves">
        {recipes({ receivers, dataFlag }).map(([producer, note, lines]) => (
          <section class="card recipe" key={producer}>
            <header>
              <h3>{producer}</h3>
              {/* Only a page on loopback or TLS has the clipboard. */}
              {navigator.clipboard && (
                <button type="button" onClick={() => navigator.clipboard.writeText(lines).then(() => setCopied(producer))}>
                  {copied === producer ? "Copied" : "Copy"}
                </button>
              )}
            </header>
            <p class="aside">{note}</p>
            <pre>{lines}</pre>
          </section>
        ))}
      </div>
      <p class="aside">
        If this server has tokens, give jobs the one that only writes:{" "}
        <code>OTEL_EXPORTER_OTLP_HEADERS=authorization=Bearer%20TOKEN</code>, or for <code>steplens run</code>,{" "}
        <code>STEPLENS_WRITE_TOKEN</code>.
      </p>
    </>
  );
}
