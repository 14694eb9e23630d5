package telemetry

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/resource"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/steplens/steplens"
	"github.com/steplens/steplens/internal/instrument"
)

const (
	serviceNameKey = semconv.ServiceNameKey

	// The server never joins a run that has chosenRunKey to another, so a drawn
	// id has only nemoRunKey. Dashboards made for nemo-lens need that one too.
	chosenRunKey attribute.Key = "steplens.run.id"
	nemoRunKey   attribute.Key = "nemo.run.id"
)

// runIDKeys are the keys that name a run, in order of precedence.
var runIDKeys = []attribute.Key{chosenRunKey, nemoRunKey, "run.id"}

// A variableAttribute is an attribute that is copied from the first of its
// variables that is set.
type variableAttribute struct {
	key       attribute.Key
	variables []string
}

var (
	slurmAttributes = []variableAttribute{
		{"slurm.job.id", []string{"SLURM_JOB_ID"}},
		{"slurm.job.name", []string{"SLURM_JOB_NAME"}},
		{"slurm.nodelist", []string{"SLURM_NODELIST", "SLURM_JOB_NODELIST"}},
		{"slurm.nnodes", []string{"SLURM_NNODES", "SLURM_JOB_NUM_NODES"}},
		{"slurm.ntasks", []string{"SLURM_NTASKS"}},
		{"slurm.partition", []string{"SLURM_PARTITION", "SLURM_JOB_PARTITION"}},
		{"slurm.cluster.name", []string{"SLURM_CLUSTER_NAME"}},
	}
	// A pod's specification must fill the K8S_* variables, by the downward API.
	kubernetesAttributes = []variableAttribute{
		{semconv.K8SNamespaceNameKey, []string{"K8S_NAMESPACE"}},
		{semconv.K8SPodNameKey, []string{"K8S_POD_NAME", "HOSTNAME"}},
		{semconv.K8SPodUIDKey, []string{"K8S_POD_UID"}},
		{semconv.K8SNodeNameKey, []string{"K8S_NODE_NAME"}},
		{semconv.K8SContainerNameKey, []string{"K8S_CONTAINER_NAME"}},
		{semconv.K8SJobNameKey, []string{"K8S_JOB_NAME"}},
	}
	projectAttributes = []variableAttribute{
		{"wandb.entity", []string{"WANDB_ENTITY"}},
		{"wandb.project", []string{"WANDB_PROJECT"}},
		{"deployment.environment", []string{"DEPLOYMENT_ENV", "ENVIRONMENT"}},
	}
)

// resource describes the process. Of attributes with one key the last wins, so
// the user's come after the detected ones, and the run's id after those.
func (c *config) resource(ctx context.Context, run instrument.Run) *resource.Resource {
	host, err := os.Hostname()
	attrs := []attribute.KeyValue{serviceNameKey.String(c.serviceName), semconv.ProcessPID(os.Getpid())}
	if err == nil {
		attrs = append(attrs, semconv.HostName(host))
	}
	if count, known := gpuCount("/dev"); known {
		attrs = append(attrs, attribute.Int("host.gpu.count", count))
	}

	instance := fmt.Sprintf("%s:%d", host, os.Getpid())
	if p := c.process(); !c.service {
		attrs = append(attrs, steplens.DLRank.Int(p.Rank), steplens.DLWorldSize.Int(p.WorldSize))
		if c.localRank >= 0 {
			attrs = append(attrs, steplens.DLLocalRank.Int(c.localRank))
		}
		// Processes that were given no rank are all rank 0, and must not look alike.
		if c.placement != nil {
			instance = fmt.Sprintf("%s-rank%d", run.ID, p.Rank)
		}
	}
	attrs = append(attrs, semconv.ServiceInstanceID(instance))

	attrs = appendVariables(attrs, projectAttributes)
	if lookup("SLURM_JOB_ID").value != "" {
		attrs = appendVariables(attrs, slurmAttributes)
	}
	if lookup("KUBERNETES_SERVICE_HOST").value != "" {
		attrs = appendVariables(attrs, kubernetesAttributes)
	}
	if c.userID != "" {
		attrs = append(attrs, attribute.String("nemo.user.id", c.userID))
	}
	attrs = append(attrs, steplens.Redact(c.attributes...)...)
	if run.ID != "" {
		attrs = append(attrs, nemoRunKey.String(run.ID))
		if !run.Drawn {
			attrs = append(attrs, chosenRunKey.String(run.ID))
		}
	}
	// Neither of these detectors can fail.
	res, _ := resource.New(ctx, resource.WithTelemetrySDK(), resource.WithAttributes(replaceEach(attrs, validAttribute)...))
	return res
}

func appendVariables(attrs []attribute.KeyValue, table []variableAttribute) []attribute.KeyValue {
	for _, a := range table {
		if value := lookup(a.variables...).value; value != "" {
			attrs = append(attrs, a.key.String(value))
		}
	}
	return attrs
}

// gpuCount counts the GPUs that the process may use. It looks at NVIDIA's device
// files rather than run nvidia-smi, which hangs when a GPU is at fault.
func gpuCount(deviceDir string) (count int, known bool) {
	for _, name := range []string{"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"} {
		list, set := os.LookupEnv(name)
		if !set {
			continue
		}
		// As in CUDA, the list ends at the first entry that names no device.
		for entry := range strings.SplitSeq(list, ",") {
			entry = strings.TrimSpace(entry)
			if entry == "" || entry[0] == '-' || entry == "NoDevFiles" {
				break
			}
			count++
		}
		return count, true
	}
	devices, _ := filepath.Glob(filepath.Join(deviceDir, "nvidia[0-9]*"))
	return len(devices), len(devices) > 0
}

// environmentAttributes returns those of OTEL_RESOURCE_ATTRIBUTES and
// OTEL_SERVICE_NAME.
func environmentAttributes() ([]attribute.KeyValue, error) {
	res, err := resource.New(context.Background(), resource.WithFromEnv())
	if err != nil {
		return nil, errors.New("OTEL_RESOURCE_ATTRIBUTES cannot be read: want key=value pairs, separated by commas")
	}
	return res.Attributes(), nil
}

// runIDAmong returns the id that attrs give the run, under any key that the
// server takes for one.
func runIDAmong(attrs []attribute.KeyValue) string {
	set := attribute.NewSet(slices.Clone(attrs)...)
	for _, key := range runIDKeys {
		if value, ok := set.Value(key); ok {
			return value.String()
		}
	}
	return ""
}
