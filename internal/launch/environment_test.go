package launch

import (
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record/keyvalue"
	"github.com/steplens/steplens/internal/support/unknown"
)

func TestPrepareKeepsWhatTheUserSet(t *testing.T) {
	for name, c := range map[string]struct {
		given, want string // an empty value in want means unset
		notes       int
	}{
		"nothing set": {want: "STEPLENS_RUN_ID=a,b NEMO_LENS_RUN_ID=a,b NEMO_LENS_ENABLED=1 NEMO_LENS_EXPORT_STRATEGY=all_ranks " +
			"NEMO_LENS_SPAN_GROUPS=per_step MEGATRON_OTEL_ENABLED=1 OTEL_EXPORTER_OTLP_ENDPOINT=http://here PYTHONPATH=/hook " +
			"OTEL_RESOURCE_ATTRIBUTES=steplens.run.id=a%2Cb,host.name=node OTEL_EXPERIMENTAL_RESOURCE_DETECTORS= no_proxy= " +
			"OTEL_PYTHON_SDK_INTERNAL_METRICS_ENABLED=true OTEL_EXPORTER_OTLP_HEADERS=steplens-key=K"},
		"headers": {
			given: "OTEL_EXPORTER_OTLP_HEADERS=a=b OTEL_EXPORTER_OTLP_LOGS_HEADERS=c=d",
			want:  "OTEL_EXPORTER_OTLP_HEADERS=a=b,steplens-key=K OTEL_EXPORTER_OTLP_LOGS_HEADERS=c=d,steplens-key=K",
		},
		"nemo-lens off":   {given: "NEMO_LENS_ENABLED=0", want: "NEMO_LENS_ENABLED=0 MEGATRON_OTEL_ENABLED="},
		"Megatron's own":  {given: "MEGATRON_OTEL_SPAN_GROUPS=all", want: "MEGATRON_OTEL_SPAN_GROUPS=all"},
		"one rank chosen": {given: "NEMO_LENS_EXPORT_RANK=0", want: "NEMO_LENS_EXPORT_STRATEGY= MEGATRON_OTEL_EXPORT_STRATEGY="},
		"blank is unset":  {given: "NEMO_LENS_ENABLED=", want: "NEMO_LENS_ENABLED=1"},
		"a path":          {given: "PYTHONPATH=/mine:", want: "PYTHONPATH=/hook:/mine:"},
		"a protocol":      {given: "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", want: "OTEL_EXPORTER_OTLP_PROTOCOL=grpc OTEL_EXPORTER_OTLP_ENDPOINT=http://here"},
		"a proxy":         {given: "http_proxy=http://proxy NO_PROXY=.corp", want: "no_proxy=.corp,127.0.0.1 NO_PROXY=.corp"},
		"attributes":      {given: "OTEL_RESOURCE_ATTRIBUTES=host.name=mine,", want: "OTEL_RESOURCE_ATTRIBUTES=host.name=mine,steplens.run.id=a%2Cb"},
		"their collector": {
			given: "OTEL_EXPORTER_OTLP_ENDPOINT=http://theirs",
			want:  "OTEL_EXPORTER_OTLP_ENDPOINT=http://theirs OTEL_EXPORTER_OTLP_PROTOCOL= _STEPLENS_ENDPOINT=http://here OTEL_EXPORTER_OTLP_HEADERS=",
			notes: 1,
		},
		"theirs for spans": {
			given: "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://theirs",
			want:  "OTEL_EXPORTER_OTLP_PROTOCOL= OTEL_EXPORTER_OTLP_HEADERS= OTEL_EXPORTER_OTLP_TRACES_HEADERS= OTEL_EXPORTER_OTLP_LOGS_HEADERS=steplens-key=K",
			notes: 1,
		},
	} {
		env := parseEnviron(strings.Fields(c.given))
		notes := env.prepare(Identity{RunID: "a,b"}, "node", jobSetup{hook: "/hook", endpoint: "http://here", key: "K"}, time.Second)
		if len(notes) != c.notes {
			t.Errorf("%s: got the notes %q", name, notes)
		}
		for key, want := range parseEnviron(strings.Fields(c.want)) {
			if env[key] != want {
				t.Errorf("%s: %s is %q, want %q", name, key, env[key], want)
			}
		}
	}
}

func TestAnInnerLauncherSeesOnlyWhatTheUserSet(t *testing.T) {
	host, _ := os.Hostname()
	for _, c := range []struct {
		host, folder string
		want         Outer
	}{{host, t.TempDir(), Outer{"http://here", "K"}}, {"another", t.TempDir(), Outer{}}, {host, "/gone", Outer{}}} {
		env := parseEnviron([]string{"PYTHONPATH=/mine", "SLURM_JOB_ID=7"})
		setup := jobSetup{hook: "/hook", states: c.folder, endpoint: "http://here", key: "K"}
		env.prepare(Identify([]string{"sweep.sh"}, env.list(), time.Now()), c.host, setup, time.Second)
		env["STEPLENS_RUN_ID"] = "trial"
		env.extend("OTEL_RESOURCE_ATTRIBUTES", "lr=1")
		environ, outer := Unwrap(env.list())
		const want = "OTEL_RESOURCE_ATTRIBUTES=lr=1 PYTHONPATH=/mine SLURM_JOB_ID=7 STEPLENS_RUN_ID=trial"
		if got := strings.Join(environ, " "); got != want || outer != c.want {
			t.Errorf("%+v: got %s under %+v", c, got, outer)
		}
	}
}

func TestIdentify(t *testing.T) {
	const drawn = `train-20260310-140000-\w{4}`
	for _, c := range []struct {
		environ, command, want string
		laterNode              bool
	}{
		{"", "python jobs/train.py", drawn, false},
		{"", "torchrun --nnodes 1 --rdzv-id 456 train.py", drawn, false},
		{"", "/bin/train", drawn, false},
		{"STEPLENS_RUN_ID=mine NEMO_LENS_RUN_ID=lens SLURM_JOB_ID=7", "python train.py", "mine", false},
		{"NEMO_LENS_RUN_ID=lens SLURM_JOB_ID=7", "python train.py", "lens", false},
		{"OTEL_RESOURCE_ATTRIBUTES=a=b,run.id=my%20run", "python train.py", "my run", false},
		{"SLURM_JOB_ID=7 SLURM_PROCID=1 SLURM_RESTART_COUNT=2", "torchrun --nnodes 2 --rdzv-id 456 train.py", "7", true},
		{"", "torchrun --nnodes=2 --rdzv_id=456 --node_rank 1 train.py", "train-456", true},
		{"", "torchrun --nnodes 2 --master-addr a --node-rank 0 train.py", "train-a:29500", false},
		{"RANK=3 WORLD_SIZE=4 MASTER_ADDR=a MASTER_PORT=1", "python train.py", "train-a:1", true},
	} {
		got := Identify(strings.Fields(c.command), strings.Fields(c.environ), time.Date(2026, 3, 10, 14, 0, 0, 0, time.UTC))
		if !regexp.MustCompile("^"+c.want+"$").MatchString(got.RunID) || got.FirstNode == c.laterNode {
			t.Errorf("%s %s: got %+v, want %s", c.environ, c.command, got, c.want)
		}
	}
}

func TestRanksGetAsLongToEndAsTorchrunGivesThem(t *testing.T) {
	for _, c := range []struct {
		environ, command string
		want             time.Duration
	}{
		{"", "torchrun train.py", 30 * time.Second},
		{"TORCH_ELASTIC_SHUTDOWN_TIMEOUT=120", "torchrun train.py", 2 * time.Minute},
		{"TORCH_ELASTIC_SHUTDOWN_TIMEOUT=120", "torchrun --shutdown_timeout 300 train.py", 5 * time.Minute},
		{"PET_SHUTDOWN_TIMEOUT=60", "torchrun train.py", time.Minute},
		{"", "torchrun --shutdown-timeout=0 train.py", 30 * time.Second},
		{"", "serve --shutdown-timeout 5s", 30 * time.Second},
	} {
		if got := graceOf(strings.Fields(c.command), parseEnviron(strings.Fields(c.environ))); got != c.want {
			t.Errorf("%s %s: got %v, want %v", c.environ, c.command, got, c.want)
		}
	}
}

func TestTheRankOfAJobsOwnResource(t *testing.T) {
	for key, want := range map[string]int64{"dl.rank": 3, "nv.dl.rank": 3, "dl.local_rank": unknown.Int} {
		resource, err := proto.Marshal(&resourcepb.Resource{Attributes: []*commonpb.KeyValue{keyvalue.Of(key, 3)}})
		if got := rankOf(resource); err != nil || got != want {
			t.Errorf("%s gave the rank %d (%v)", key, got, err)
		}
	}
}
