package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/testkit"
)

// prometheusTool is prometheus or promtool.
func prometheusTool(t *testing.T, name string, args ...string) *exec.Cmd {
	t.Helper()
	path := testkit.Tool(t, "", "prometheus", name)
	return exec.CommandContext(t.Context(), path, args...)
}

func readDeployed(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(testkit.Path(append([]string{"deploy"}, path...)...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func unusedAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

// startPrometheus runs the shipped configuration, but faster, and returns a function that gives a query's values.
func startPrometheus(t *testing.T, server *testkit.Server, token string) func(string) []string {
	dir, address := t.TempDir(), unusedAddress(t)
	config := strings.NewReplacer(
		"15s", "1s", "127.0.0.1:16686", strings.TrimPrefix(server.UI, "http://"), "alerts.yml", testkit.Path("deploy", "prometheus", "alerts.yml"),
		"# authorization:", "authorization:", "#   credentials_file: /etc/prometheus/steplens-token", "  credentials: "+token,
	).Replace(readDeployed(t, "prometheus", "prometheus.yml"))
	if err := os.WriteFile(filepath.Join(dir, "config.yml"), []byte(config), 0o666); err != nil {
		t.Fatal(err)
	}
	command := prometheusTool(t, "prometheus", "--config.file", filepath.Join(dir, "config.yml"),
		"--storage.tsdb.path", dir, "--web.listen-address", address, "--log.level=warn")
	command.Stderr = t.Output()
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = command.Wait() }) // It is killed.
	pollUntil(t, "Prometheus is ready", func() bool {
		ready, _ := http.NewRequest(http.MethodGet, "http://"+address+"/-/ready", nil)
		return status(http.DefaultClient, ready) == http.StatusOK
	})
	return func(query string) (values []string) {
		t.Helper()
		code, text := fetchText(t, "http://"+address+"/api/v1/query?query="+url.QueryEscape(query))
		var reply struct {
			Data struct{ Result []struct{ Value [2]any } }
		}
		if err := json.Unmarshal([]byte(text), &reply); err != nil || code != http.StatusOK {
			t.Fatalf("%s: %s", query, text)
		}
		for _, series := range reply.Data.Result {
			values = append(values, fmt.Sprint(series.Value[1]))
		}
		return values
	}
}

func TestAlertRules(t *testing.T) {
	rules := testkit.Path("deploy", "prometheus", "alerts_test.yml")
	if output, err := prometheusTool(t, "promtool", "test", "rules", rules).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, output)
	}
}

func TestPrometheusScrapesAlertsAndFeedsTheDashboard(t *testing.T) {
	t.Parallel()
	const token = "sesame"
	lint := prometheusTool(t, "promtool", "check", "metrics")
	takesAll := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer takesAll.Close()
	server := testkit.Serve(t, "--token", token, "--forward", takesAll.URL, "--webhook", takesAll.URL)
	query := startPrometheus(t, server, token)
	for _, route := range []string{"/metrics", "/api/services", "/api/v3/services"} {
		if code, _ := fetchText(t, server.UI+route); code != http.StatusUnauthorized {
			t.Errorf("%s without the token gives %d", route, code)
		}
	}

	job := exporterSink{t, server, token}
	job.replay("train-hang", "rl-healthy", "serve-trtllm-healthy")
	for _, name := range []string{"loss", "up", "go.goroutines", "9 lives: é"} {
		_, _ = job.Ingest(t.Context(), recordtest.Gauge(recordtest.Attributes{"service.name": "odd\n\"job"}, name, 0, 2.5))
	}
	post(http.DefaultClient, server.HTTP, numberedBatch(0, 0))
	post(http.DefaultClient, server.HTTP, record.Request{Proto: []byte("nonsense")}, "Authorization", "Bearer "+token)

	for question, want := range map[string]string{
		`steplens_run_finding{kind="hang",subject="rank 6 on node-b"}`: "1",
		`count(ALERTS{alertname="RunHung"})`:                           "1",
		`sum(steplens_run_findings)`:                                   "1",
		`max(steplens_run_steps_total)`:                                "41",
		`steplens_live_runs`:                                           "4",
		`up`:                                                           "1",
		`job_up{run="odd\n\"job"}`:                                     "2.5",
		`loss`:                                                         "2.5",
		`steplens_otlp_refused_requests_total{cause="token"}`:                                                      "1",
		`steplens_otlp_refused_requests_total{cause="malformed"}`:                                                  "1",
		`sum(steplens_records_total{outcome="stored"}) - sum(steplens_forward_records_total{outcome="delivered"})`: "0",
		`count(count by (rank) (otel_sdk_span_live{rank!=""}))`:                                                    "8",
	} {
		pollUntil(t, question+" is "+want, func() bool { return strings.Join(query(question), " ") == want })
	}

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if err := json.Unmarshal([]byte(readDeployed(t, "grafana", "steplens.json")), &dashboard); err != nil {
		t.Fatal(err)
	}
	// Each of the dashboard's queries, and each metric that a rule names, must find something.
	questions := regexp.MustCompile(`steplens_\w+`).FindAllString(readDeployed(t, "prometheus", "alerts.yml"), -1)
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			questions = append(questions, strings.NewReplacer("$run", ".*", "$__rate_interval", "5m").Replace(target.Expr))
		}
	}
	for _, question := range questions {
		pollUntil(t, question+" has data", func() bool { return len(query(question)) > 0 })
	}

	_, text := fetchText(t, strings.Replace(server.UI, "//", "//:"+token+"@", 1)+"/metrics")
	lint.Stdin = strings.NewReader(strings.Join(regexp.MustCompile(`(?m)^(# \w+ )?steplens_.*\n`).FindAllString(text, -1), ""))
	if output, err := lint.CombinedOutput(); err != nil {
		t.Errorf("promtool check metrics: %v\n%s", err, output)
	}
}
