package launch

import (
	"cmp"
	"crypto/rand"
	"path/filepath"
	"slices"
	"strings"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"

	"github.com/steplens/steplens/internal/record/keyvalue"
	"github.com/steplens/steplens/internal/runs"
)

// Identity says which run a launcher belongs to.
type Identity struct {
	RunID string
	// Commit is the git commit of the job's code, or empty.
	Commit string
	// FirstNode is true unless something says that another launcher of the job comes before this one.
	FirstNode bool
	// launch has the attributes that tell this launcher's job from others with the same RunID.
	launch []attribute
}

type attribute struct{ key, value string }

// attributes are the keys and values that each resource of the job gets.
func (i Identity) attributes(host string) []attribute {
	all := append([]attribute{{"steplens.run.id", i.RunID}, {"host.name", host}, {runs.Commit, i.Commit}}, i.launch...)
	return slices.DeleteFunc(all, func(a attribute) bool { return a.value == "" })
}

// keyValues returns the attributes in OTLP's form.
func (i Identity) keyValues(host string) []*commonpb.KeyValue {
	var pairs []*commonpb.KeyValue
	for _, a := range i.attributes(host) {
		pairs = append(pairs, keyvalue.Of(a.key, a.value))
	}
	return pairs
}

// Identify finds an id that all the job's nodes arrive at without talking to
// each other, and again after a requeue. Failing that, it makes a new one.
func Identify(command, environ []string, now time.Time) Identity {
	env := parseEnviron(environ)
	node := cmp.Or(option(command, "node-rank"), option(command, "machine-rank"),
		env.first("PET_NODE_RANK", "NODE_RANK", "RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"))
	identity := Identity{FirstNode: node == "" || node == "0"}
	identity.launch = []attribute{{runs.LaunchID, strings.ToLower(rand.Text()[:12])}}
	identity.RunID = cmp.Or(
		env.first("STEPLENS_RUN_ID"), env.resourceAttribute("steplens.run.id"),
		env.first("MEGATRON_OTEL_RUN_ID", "NEMO_LENS_RUN_ID"), env.resourceAttribute("nemo.run.id"), env.resourceAttribute("run.id"))
	if identity.RunID != "" {
		return identity
	}
	identity.RunID = env.first("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")
	if rendezvous := rendezvousOf(command, env); identity.RunID == "" && rendezvous != "" {
		identity.RunID = jobName(command) + "-" + rendezvous
	}
	if identity.RunID != "" {
		identity.launch = append(identity.launch,
			attribute{runs.LaunchInherited, "true"},
			attribute{runs.LaunchStep, env.first("SLURM_STEP_ID")},
			attribute{runs.LaunchRequeues, env.first("SLURM_RESTART_COUNT")})
		return identity
	}
	identity.RunID = jobName(command) + now.Format("-20060102-150405-") + strings.ToLower(rand.Text()[:4])
	return identity
}

// rendezvousOf returns the id or address at which the nodes of a job meet, or "" for a job of one node.
func rendezvousOf(command []string, env environment) string {
	nodes := cmp.Or(option(command, "nnodes"), option(command, "num-machines"), env.first("PET_NNODES"))
	if nodes == "" && env.first("RANK", "NODE_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK") != "" {
		nodes = env.first("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE")
	}
	if nodes == "" || nodes == "1" || nodes == "1:1" {
		return ""
	}
	if id := cmp.Or(option(command, "rdzv-id"), env.first("PET_RDZV_ID", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE")); id != "" && id != "none" {
		return id
	}
	if endpoint := cmp.Or(option(command, "rdzv-endpoint"), env.first("PET_RDZV_ENDPOINT")); endpoint != "" {
		return endpoint
	}
	host := cmp.Or(option(command, "master-addr"), option(command, "main-process-ip"), env.first("PET_MASTER_ADDR", "MASTER_ADDR"), "localhost")
	port := cmp.Or(option(command, "master-port"), option(command, "main-process-port"), env.first("PET_MASTER_PORT", "MASTER_PORT"), "29500")
	return host + ":" + port
}

// option returns the value of an option of torchrun, Accelerate or the like. They all accept both - and _ in names.
func option(command []string, name string) string {
	for i, argument := range command {
		key, value, joined := strings.Cut(argument, "=")
		switch {
		case strings.ReplaceAll(key, "_", "-") != "--"+name:
		case joined:
			return value
		case i+1 < len(command):
			return command[i+1]
		}
	}
	return ""
}

// scriptIndex returns the index of the command's script, or else of its program.
func scriptIndex(command []string) int {
	return max(0, slices.IndexFunc(command, func(argument string) bool {
		return !strings.ContainsAny(argument, " \n") && slices.Contains([]string{".py", ".sh"}, filepath.Ext(argument))
	}))
}

// jobName is the name of the script, or else of the program.
func jobName(command []string) string {
	name := filepath.Base(command[scriptIndex(command)])
	return strings.ToValidUTF8(strings.TrimSuffix(name, filepath.Ext(name)), "")
}
