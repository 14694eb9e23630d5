package telemetry_test

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument/spantest"
	"github.com/steplens/steplens/telemetry"
)

func TestPrecedence(t *testing.T) {
	prefix := telemetry.WithEnvPrefix("TRAINER_OTEL")
	fallback := telemetry.WithDefaults(telemetry.WithSpanGroups("evaluate"))
	const all = "NEMO_LENS_SPAN_GROUPS=job STEPLENS_SPAN_GROUPS=step TRAINER_OTEL_SPAN_GROUPS=Optimizer"
	for name, c := range map[string]struct {
		env  string
		opts []telemetry.Option
		want string
	}{
		"built in":        {"", nil, "checkpoint evaluate job request rollout"},
		"defaults":        {"", []telemetry.Option{fallback}, "evaluate"},
		"nemo-lens":       {"NEMO_LENS_SPAN_GROUPS=job STEPLENS_SPAN_GROUPS=", []telemetry.Option{fallback, prefix}, "job"},
		"steplens":        {all, nil, "step"},
		"prefix":          {all, []telemetry.Option{prefix}, "optimizer"},
		"option":          {all, []telemetry.Option{telemetry.WithSpanGroups("checkpoint"), prefix, fallback, {}}, "checkpoint"},
		"switched off":    {"NEMO_LENS_ENABLED=YES STEPLENS_ENABLED=No", nil, ""},
		"all SDKs off":    {"STEPLENS_ENABLED=1 OTEL_SDK_DISABLED=TRUE", nil, ""},
		"off, whatever":   {"OTEL_SDK_DISABLED=true", []telemetry.Option{telemetry.WithEnabled(true)}, ""},
		"empty option":    {all, []telemetry.Option{telemetry.WithSpanGroups("")}, "step"},
		"off, and lax":    {"STEPLENS_ENABLED=0 STEPLENS_SPAN_GROUPS=x RANK=x WORLD_SIZE=2 OTEL_EXPORTER_OTLP_PROTOCOL=x", nil, ""},
		"for another SDK": {"OTEL_METRICS_EXPORTER=prometheus STEPLENS_SPAN_GROUPS=job", nil, "job"},
		"rank is given":   {"RANK=x WORLD_SIZE=2 STEPLENS_SPAN_GROUPS=job", []telemetry.Option{telemetry.WithRank(0, 1)}, "job"},
		"last rank only":  {"RANK=0 WORLD_SIZE=2", nil, ""},
		"a service":       {"RANK=0 WORLD_SIZE=2 STEPLENS_SPAN_GROUPS=job", []telemetry.Option{telemetry.AsService()}, "job"},
	} {
		t.Run(name, func(t *testing.T) {
			setenv(t, c.env)
			setup(t, new(memory).options(c.opts...)...)
			if got := strings.Join(steplens.EnabledGroups(), " "); got != c.want {
				t.Errorf("groups %q, want %q", got, c.want)
			}
		})
	}
}

func TestValuesAreTrimmed(t *testing.T) {
	t.Setenv("STEPLENS_RUN_ID", " \t")
	t.Setenv("NEMO_LENS_RUN_ID", " sft\r")
	if id := setup(t).RunID(); id != "sft" {
		t.Errorf("run id %q", id)
	}
}

func TestEmptyOptionsLeaveTheEnvironment(t *testing.T) {
	setenv(t, "STEPLENS_RUN_ID=sft STEPLENS_USER_ID=team OTEL_SERVICE_NAME=trainer")
	spantest.Has(t, resourceOf(t, telemetry.WithRunID(""), telemetry.WithUserID(""), telemetry.WithServiceName("")),
		spantest.Values{"steplens.run.id": "sft", "nemo.user.id": "team", "service.name": "trainer"})
}

func TestPropagators(t *testing.T) {
	reset := func() { otel.SetTextMapPropagator(propagation.NewCompositeTextMapPropagator()) }
	for list, want := range map[string]string{"": "traceparent", "B3, tracecontext": "b3 traceparent", "none": ""} {
		t.Run(list, func(t *testing.T) {
			reset()
			defer reset()
			t.Setenv("OTEL_PROPAGATORS", list)
			setup(t, new(memory).options()...)
			ctx, span := steplens.Start(t.Context(), steplens.Job, "job")
			defer span.End(nil)
			sent := propagation.MapCarrier{}
			otel.GetTextMapPropagator().Inject(ctx, sent)
			if got := strings.Join(slices.Sorted(maps.Keys(sent)), " "); got != want {
				t.Errorf("the global propagator sends %q, want %q", got, want)
			}
			if steplens.InjectMap(ctx)["traceparent"] == "" {
				t.Error("the library's own carriers lost W3C context")
			}
		})
	}
}

func TestADisabledSDKStillPassesContextOn(t *testing.T) {
	otel.SetTextMapPropagator(propagation.NewCompositeTextMapPropagator())
	t.Setenv("OTEL_SDK_DISABLED", "true")
	if tel := setup(t, new(memory).options()...); tel.Exporting() || !slices.Contains(otel.GetTextMapPropagator().Fields(), "traceparent") {
		t.Errorf("exporting: %v; fields: %v", tel.Exporting(), otel.GetTextMapPropagator().Fields())
	}
}

func TestBadValueNamesItselfAndTheGoodOnes(t *testing.T) {
	notPEM := t.TempDir() + "/ca.pem"
	must(t, os.WriteFile(notPEM, []byte("hello"), 0o600))
	for env, want := range map[string]string{
		"NEMO_LENS_ENABLED=maybe":                                     `NEMO_LENS_ENABLED is "maybe": want one of 1, true, yes, on, 0, false, no, off`,
		"STEPLENS_EXPORT_STRATEGY=some":                               `STEPLENS_EXPORT_STRATEGY is "some": want one of all_ranks, first_rank_per_node, sampled, single_rank`,
		"STEPLENS_EXPORTER=jaeger":                                    `STEPLENS_EXPORTER is "jaeger": want one of otlp, console`,
		"STEPLENS_EXPORT_RANK=last":                                   `STEPLENS_EXPORT_RANK is "last": want a whole number`,
		"STEPLENS_EXPORT_RANK=4 RANK=0 WORLD_SIZE=4":                  `no rank would export: want 0 to 3`,
		"STEPLENS_EXPORT_SAMPLE_RATE=1.5":                             `want a number from 0 to 1`,
		"STEPLENS_EXPORT_SAMPLE_RATE=NaN":                             `want a number from 0 to 1`,
		"STEPLENS_SPAN_GROUPS=stepz RANK=0 WORLD_SIZE=2":              `STEPLENS_SPAN_GROUPS: unknown span group "stepz": the presets are all, default, none, per_step`,
		"RANK=4 WORLD_SIZE=4":                                         `rank 4 of 4, from RANK and WORLD_SIZE`,
		"SLURM_PROCID=0 SLURM_NTASKS=0":                               `SLURM_NTASKS is "0"`,
		"OTEL_EXPORTER_OTLP_PROTOCOL=udp":                             `OTEL_EXPORTER_OTLP_PROTOCOL is "udp": want one of grpc, http/protobuf`,
		"OTEL_METRICS_EXPORTER=prometheus":                            `want one of otlp, console, none`,
		"OTEL_EXPORTER_OTLP_ENDPOINT=ftp://127.0.0.1":                 `want a URL such as http://HOST:4317`,
		"OTEL_EXPORTER_OTLP_ENDPOINT=http://u:hunter2@:x":             `OTEL_EXPORTER_OTLP_ENDPOINT cannot be read`,
		"OTEL_EXPORTER_OTLP_HEADERS=hunter2":                          `OTEL_EXPORTER_OTLP_HEADERS cannot be read: want key=value`,
		"OTEL_EXPORTER_OTLP_HEADERS=Authorization:hunter2=":           `OTEL_EXPORTER_OTLP_HEADERS has a header that cannot be sent`,
		"OTEL_EXPORTER_OTLP_HEADERS=key=hunter2%0Ax":                  `OTEL_EXPORTER_OTLP_HEADERS has a header that cannot be sent`,
		"OTEL_EXPORTER_OTLP_ENDPOINT=http://u:hunter2@[::1]:1":        `put the credential in OTEL_EXPORTER_OTLP_HEADERS`,
		"OTEL_EXPORTER_OTLP_ENDPOINT=127.0.0.1:431700":                `want a URL such as`,
		"OTEL_EXPORTER_OTLP_COMPRESSION=zstd":                         `want one of gzip, none`,
		"OTEL_EXPORTER_OTLP_INSECURE=1":                               `OTEL_EXPORTER_OTLP_INSECURE is "1": want true or false`,
		"OTEL_EXPORTER_OTLP_TIMEOUT=-1":                               `want a whole number of milliseconds from 0`,
		"OTEL_TRACES_SAMPLER=half":                                    `OTEL_TRACES_SAMPLER is "half": want one of always_on`,
		"OTEL_TRACES_SAMPLER=traceidratio OTEL_TRACES_SAMPLER_ARG=50": `OTEL_TRACES_SAMPLER_ARG is "50": want a number from 0 to 1`,
		"OTEL_SPAN_EVENT_COUNT_LIMIT=many":                            `OTEL_SPAN_EVENT_COUNT_LIMIT is "many"`,
		"OTEL_METRIC_EXPORT_TIMEOUT=5s":                               `OTEL_METRIC_EXPORT_TIMEOUT is "5s"`,
		"OTEL_PROPAGATORS=b3,w3c":                                     `OTEL_PROPAGATORS is "b3,w3c": want some of tracecontext, baggage`,
		"OTEL_EXPORTER_OTLP_CERTIFICATE=" + notPEM:                    `want a file of PEM certificates`,
		"OTEL_EXPORTER_OTLP_CLIENT_KEY=" + notPEM:                     `which go together`,
		"OTEL_RESOURCE_ATTRIBUTES=hunter2":                            `want key=value pairs`,
		"OTEL_BSP_SCHEDULE_DELAY=5s":                                  `want a whole number of milliseconds`,
		"STEPLENS_LOGS_ENABLED=2 STEPLENS_EXPORT_RANK=0.5":            "off\nSTEPLENS_EXPORT_RANK",
	} {
		t.Run(env, func(t *testing.T) {
			setenv(t, env)
			tel, err := telemetry.Setup(t.Context(), telemetry.WithDefaults(telemetry.WithEnabled(true)))
			defer tel.Shutdown(t.Context()) //nolint:errcheck // it has nothing to do
			if err == nil || strings.Count(err.Error(), want) != 1 || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("got %v\nwant once: %s", err, want)
			}
			if tel.Exporting() || len(steplens.EnabledGroups()) != 0 {
				t.Error("a failed Setup left something on")
			}
		})
	}
}

func TestRankFromTheLauncher(t *testing.T) {
	const slurm = "SLURM_PROCID=1 SLURM_NTASKS=2 "
	for env, want := range map[string][2]int{
		"":                               {0, 1},
		"RANK=3":                         {0, 1},
		slurm:                            {1, 2},
		slurm + "SLURM_STEP_NUM_TASKS=3": {1, 3},
		slurm + "ENVIRONMENT=BATCH":      {1, 2},
		"SLURM_PROCID=0 SLURM_NTASKS=8 ENVIRONMENT=BATCH":                 {0, 1},
		"SLURM_PROCID=0 SLURM_NTASKS=8 ENVIRONMENT=BATCH SLURM_STEP_ID=0": {0, 8},
		slurm + "RANK=9 WORLD_SIZE=16":                                    {9, 16},
		slurm + "PMI_RANK=5 PMI_SIZE=6":                                   {5, 6},
		slurm + "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=8":           {2, 8},
	} {
		t.Run(env, func(t *testing.T) {
			setenv(t, env)
			if rank, size := setup(t).Rank(); [2]int{rank, size} != want {
				t.Errorf("rank %d of %d, want %v", rank, size, want)
			}
		})
	}
}

func TestStrategies(t *testing.T) {
	even := telemetry.DefineStrategy("Even", func(p telemetry.Process) bool { return p.Rank%2 == 0 && p.WorldSize == 12 })
	for env, want := range map[string][]int{
		"":                                   {11},
		"STEPLENS_EXPORT_RANK=0":             {0},
		"STEPLENS_EXPORT_STRATEGY=ALL_RANKS": {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11},
		"STEPLENS_EXPORT_STRATEGY=first_rank_per_node":                                                  {0, 4, 8},
		"STEPLENS_EXPORT_STRATEGY=even":                                                                 {0, 2, 4, 6, 8, 10},
		"STEPLENS_EXPORT_STRATEGY=sampled STEPLENS_EXPORT_SAMPLE_RATE=0":                                nil,
		"NEMO_LENS_EXPORT_STRATEGY=sampled NEMO_LENS_EXPORT_SAMPLE_RATE=0.5":                            {3, 4, 5, 6, 8, 10, 11},
		"STEPLENS_EXPORT_STRATEGY=all_ranks STEPLENS_SAMPLER_ENABLED=1 STEPLENS_EXPORT_SAMPLE_RATE=0.5": {3, 4, 5, 6, 8, 10, 11},
	} {
		t.Run(env, func(t *testing.T) {
			var got []int
			for rank := range 12 {
				var m memory
				setenv(t, fmt.Sprintf("%s RANK=%d WORLD_SIZE=12 LOCAL_RANK=%d", env, rank, rank%4))
				tel := setup(t, m.options(even)...)
				emit(1)
				must(t, tel.Shutdown(t.Context()))
				if len(m.spans.take()) > 0 {
					got = append(got, rank)
				}
			}
			if !slices.Equal(got, want) {
				t.Errorf("spans came from the ranks %v, want %v", got, want)
			}
		})
	}
}

func TestOptionsChooseRanksAsTheVariablesDo(t *testing.T) {
	all, half := telemetry.WithStrategy("all_ranks"), telemetry.WithSampleRate(0.5)
	for name, opts := range map[string][]telemetry.Option{
		"one rank": {telemetry.WithExportRank(3)},
		"sampled":  {telemetry.WithStrategy("sampled"), half},
		"sampler":  {all, half, telemetry.WithRankSampler(true)},
	} {
		for rank, want := range map[int]int{2: 0, 3: 1} {
			var m memory
			tel := setup(t, m.options(append(opts, telemetry.WithRank(rank, 12))...)...)
			emit(1)
			must(t, tel.Shutdown(t.Context()))
			if got := len(m.spans.take()); got != want {
				t.Errorf("%s: rank %d sent %d spans, want %d", name, rank, got, want)
			}
		}
	}
}

// resourceOf sets up a process, and returns how its spans describe it.
func resourceOf(t *testing.T, opts ...telemetry.Option) []attribute.KeyValue {
	t.Helper()
	var m memory
	tel := setup(t, m.options(append(opts, telemetry.WithStrategy("all_ranks"))...)...)
	emit(1)
	must(t, tel.Shutdown(t.Context()))
	return m.spans.take()[0].Resource().Attributes()
}

func TestResource(t *testing.T) {
	setenv(t, `RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 CUDA_VISIBLE_DEVICES=0,1,GPU-8a2f NEMO_LENS_USER_ID=team WANDB_PROJECT=sft
		SLURM_JOB_ID=77 SLURM_JOB_NAME=llama SLURM_NODELIST=n[1-2] SLURM_NNODES=2 SLURM_NTASKS=2 SLURM_JOB_PARTITION=gpu SLURM_CLUSTER_NAME=c
		KUBERNETES_SERVICE_HOST=k K8S_NAMESPACE=ml HOSTNAME=pod-0 K8S_NODE_NAME=node-b ENVIRONMENT=prod
		OTEL_SERVICE_NAME=trainer OTEL_RESOURCE_ATTRIBUTES=host.name=node-b,zone=a,shelf=1,password=x`)
	spantest.Has(t, resourceOf(t, telemetry.WithDefaults(telemetry.WithServiceName("unused")),
		telemetry.WithResourceAttributes(steplens.DLPipelineParallelRank.Int(1), attribute.String("zone", "b"))), spantest.Values{
		"service.name": "trainer", "service.instance.id": "77-rank5", "steplens.run.id": "77", "nemo.run.id": "77", "nemo.user.id": "team",
		"dl.rank": int64(5), "dl.world_size": int64(8), "dl.local_rank": int64(1), "dl.pipeline_parallel.rank": int64(1),
		"host.name": "node-b", "process.pid": int64(os.Getpid()), "host.gpu.count": int64(3),
		"slurm.job.id": "77", "slurm.job.name": "llama", "slurm.nodelist": "n[1-2]", "slurm.nnodes": "2", "slurm.ntasks": "2",
		"slurm.partition": "gpu", "slurm.cluster.name": "c", "k8s.namespace.name": "ml", "k8s.pod.name": "pod-0", "k8s.node.name": "node-b",
		"wandb.project": "sft", "deployment.environment": "prod", "zone": "b", "shelf": "1", "password": "[REDACTED]",
	})
}

func TestResourceOfAService(t *testing.T) {
	setenv(t, "HOSTNAME=x RANK=1 WORLD_SIZE=4")
	host, _ := os.Hostname()
	spantest.Has(t, resourceOf(t, telemetry.AsService()), spantest.Values{
		"host.name": host, "service.instance.id": fmt.Sprintf("%s:%d", host, os.Getpid()),
		"dl.rank": nil, "nemo.run.id": nil, "steplens.run.id": nil, "k8s.pod.name": nil, "slurm.job.id": nil,
	})
}

func TestRunID(t *testing.T) {
	const torchrun = "TORCHELASTIC_RUN_ID=none TORCHELASTIC_ERROR_FILE=/tmp/torchelastic_a/none_b/attempt_0/RANK/error.json "
	const drawn = "[0-9a-f]{12}"
	for env, want := range map[string]struct {
		id             string
		shared, chosen bool
	}{
		"STEPLENS_RUN_ID=sft SLURM_JOB_ID=7":                 {"sft", true, true},
		"STEPLENS_RUN_ID=0123456789ab":                       {"0123456789ab", true, true},
		"NEMO_LENS_RUN_ID=0123456789ab":                      {"0123456789ab", true, false},
		"OTEL_RESOURCE_ATTRIBUTES=run.id=sft SLURM_JOB_ID=7": {"sft", true, true},
		"SLURM_JOB_ID=7 TORCHELASTIC_RUN_ID=abc":             {"7", true, true},
		"TORCHELASTIC_RUN_ID=abc":                            {"abc", true, true},
		"PMIX_NAMESPACE=prterun-a-1@1":                       {"prterun-a-1@1", true, true},
		torchrun + "LOCAL_WORLD_SIZE=2":                      {"torchrun-" + drawn, true, true},
		torchrun + "LOCAL_WORLD_SIZE=1":                      {drawn, false, false},
		"MASTER_ADDR=a MASTER_PORT=1":                        {drawn, false, false},
	} {
		t.Run(env, func(t *testing.T) {
			var ids [2]string
			for rank := range ids {
				setenv(t, strings.ReplaceAll(env, "RANK", fmt.Sprint(rank))+fmt.Sprint(" WORLD_SIZE=2 RANK=", rank))
				values := spantest.ValuesOf(resourceOf(t))
				ids[rank], _ = values["nemo.run.id"].(string)
				if chosen := values["steplens.run.id"] == ids[rank]; chosen != want.chosen {
					t.Errorf("steplens.run.id is %v", values["steplens.run.id"])
				}
			}
			if !regexp.MustCompile("^"+want.id+"$").MatchString(ids[0]) || (ids[0] == ids[1]) != want.shared {
				t.Errorf("the ranks have %q, want %+v", ids, want)
			}
		})
	}
}

func TestChildProcessJoinsTheRun(t *testing.T) {
	parent := setup(t, new(memory).options()...)
	env := steplens.InjectEnv(t.Context(), nil)
	must(t, parent.Shutdown(t.Context()))
	setenv(t, strings.Join(env, " "))
	spantest.Has(t, resourceOf(t), spantest.Values{"nemo.run.id": parent.RunID(), "steplens.run.id": nil})
}
