package main

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// adapterFile gives the path of a file that ships with promexecutor.
func adapterFile(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("..", "..", "contrib", "promexecutor", name))
	require.NoError(t, err)
	return path
}

// needProgram skips the test if a program is missing, except in CI, where that is a failure.
func needProgram(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("CI") != "true" {
		t.Skipf("install Prometheus to run this test: %v", err)
	}
	require.NoError(t, err)
	return path
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	promtool := needProgram(t, "promtool")
	rules, cases := adapterFile(t, "alerts.yml"), adapterFile(t, "testdata/alerts_test.yml")

	for _, args := range [][]string{{"check", "rules", "--lint-fatal", rules}, {"test", "rules", cases}} {
		out, err := exec.CommandContext(t.Context(), promtool, args...).CombinedOutput()
		assert.NoError(t, err, "%s", out)
	}

	alerts := regexp.MustCompile(`- alert: (\w+)`).FindAllStringSubmatch(readFile(t, rules), -1)
	require.NotEmpty(t, alerts)
	for _, alert := range alerts {
		assert.Regexp(t, `alertname: `+alert[1]+`\s+eval_time: \w+\s+exp_alerts:`, readFile(t, cases), "no case makes it fire")
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func startPrometheus(t *testing.T, target *process) *process {
	t.Helper()
	dir := t.TempDir()
	config := filepath.Join(dir, "prometheus.yml")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%q]
scrape_configs:
  - job_name: example
    static_configs: [{targets: [%q]}]
`, adapterFile(t, "alerts.yml"), strings.TrimPrefix(target.url, "http://")), 0o600))

	return startProcess(t, nil, needProgram(t, "prometheus"),
		"--config.file="+config, "--storage.tsdb.path="+filepath.Join(dir, "data"), "--web.listen-address=127.0.0.1:0",
	).listening(t)
}

type sample struct {
	Metric map[string]string
	Value  [2]any // the time, and the value as a string
}

func query(t require.TestingT, prometheus *process, expr string) []sample {
	type response struct{ Data struct{ Result []sample } }
	return getJSON[response](t, prometheus, "/api/v1/query?query="+url.QueryEscape(expr)).Data.Result
}

func TestPrometheusScrapesTheServer(t *testing.T) {
	server := startServer(t, "-max-workers=1", "-queue=1")
	prometheus := startPrometheus(t, server)
	awaitQuery := func(expr string) {
		t.Helper()
		eventually(t, func(c *assert.CollectT) { assert.NotEmpty(c, query(c, prometheus, expr), expr) })
	}

	// Rates need a scrape from before the work. Then the pool is left stuck, and turning requests away.
	awaitQuery("executor_workers")
	require.Equal(t, quickAnswer, server.get(quick))
	server.admit(t, endless)
	server.admit(t, quick)
	require.Equal(t, shed, server.get(quick))
	awaitQuery("executor_tasks_rejected_total == 1 and executor_oldest_wait_seconds > 0")

	t.Run("rules", func(t *testing.T) { checkRules(t, prometheus) })
	t.Run("dashboard", func(t *testing.T) { checkDashboard(t, prometheus) })
}

func checkRules(t *testing.T, prometheus *process) {
	type rule struct{ Name, Query, Health, State string }
	type response struct {
		Data struct{ Groups []struct{ Rules []rule } }
	}
	metricName := regexp.MustCompile(`executor_\w+`)

	eventually(t, func(c *assert.CollectT) {
		groups := getJSON[response](c, prometheus, "/api/v1/rules").Data.Groups
		require.Len(c, groups, 1)
		states := map[string]string{}
		for _, rule := range groups[0].Rules {
			states[rule.Name] = rule.State
			assert.Equal(c, "ok", rule.Health, rule.Name)
			for _, name := range metricName.FindAllString(rule.Query, -1) {
				assert.NotEmpty(c, query(c, prometheus, name), "%s reads %s", rule.Name, name)
			}
		}
		assert.Equal(c, "pending", states["ExecutorSaturated"])
		assert.Equal(c, "pending", states["ExecutorSheddingLoad"])
		assert.Equal(c, "inactive", states["ExecutorTaskPanicked"])
	})
}

func checkDashboard(t *testing.T, prometheus *process) {
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query string }
		}
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	require.NoError(t, json.Unmarshal([]byte(readFile(t, adapterFile(t, "dashboard.json"))), &dashboard))

	// Fill in the variables as Grafana does, each from the answer to its own query.
	variables := map[string]string{"__rate_interval": "5m"}
	expand := func(expr string) string {
		return os.Expand(expr, func(name string) string { return variables[name] })
	}
	labelValues := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)
	for _, variable := range dashboard.Templating.List {
		if variable.Type != "query" {
			continue
		}
		call := labelValues.FindStringSubmatch(variable.Query)
		require.NotNil(t, call, variable.Query)
		series := query(t, prometheus, expand(call[1]))
		require.Len(t, series, 1, variable.Query)
		variables[variable.Name] = series[0].Metric[call[2]]
	}
	require.Equal(t, "primes", variables["pool"])

	legendLabel := regexp.MustCompile(`{{(\w+)}}`)
	require.NotEmpty(t, dashboard.Panels)
	for _, panel := range dashboard.Panels {
		require.NotEmpty(t, panel.Targets, panel.Title)
		for _, target := range panel.Targets {
			series := query(t, prometheus, expand(target.Expr))
			require.Len(t, series, 1, target.Expr)
			value, err := strconv.ParseFloat(series[0].Value[1].(string), 64)
			require.NoError(t, err)
			assert.True(t, value >= 0, "%s is %v", target.Expr, value) // NaN fails too
			for _, label := range legendLabel.FindAllStringSubmatch(target.LegendFormat, -1) {
				assert.Contains(t, series[0].Metric, label[1], target.Expr)
			}
		}
	}
}
