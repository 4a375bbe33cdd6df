// A plugin of each kind for the tests. The name of the binary chooses which.
//
// Its first argument is a directory. Each call is appended to the file "calls" there, and then
// does what the file named after its method says.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/nomad-autoscaler/plugins"
	"github.com/hashicorp/nomad-autoscaler/plugins/base"
	"github.com/hashicorp/nomad-autoscaler/sdk"
)

type common struct {
	kind string
	log  hclog.Logger
}

func read(name string) string {
	text, _ := os.ReadFile(filepath.Join(os.Args[1], name))
	return string(text)
}

func record(method string, request any) {
	line, _ := json.Marshal(map[string]any{"pid": os.Getpid(), "method": method, "request": request})
	file, _ := os.OpenFile(filepath.Join(os.Args[1], "calls"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	defer file.Close()
	file.Write(append(line, '\n'))
}

func (c common) behave(method string, request any) error {
	record(method, request)
	for read(method) == "hang" {
		time.Sleep(10 * time.Millisecond)
	}
	switch read(method) {
	case "error":
		return errors.New("the cloud said no")
	case "no-op":
		return sdk.NewTargetScalingNoOpError("nothing to remove")
	case "panic":
		panic("out of cheese")
	case "talk":
		c.log.Warn("a warning", "request", fmt.Sprint(request), "event", 7, "method_name", "List")
		fmt.Println("[INFO] a print")
	case "flood":
		filler := strings.Repeat("x", 100)
		for i := range 20_000 {
			c.log.Info("flood", "n", i, "filler", filler)
			fmt.Println("[INFO] flood", filler)
		}
		fmt.Println(strings.Repeat("y", 4<<20))
	case "spawn":
		child := exec.Command("sleep", "3600")
		child.Start()
		record("spawned", child.Process.Pid)
	}
	return nil
}

func (c common) PluginInfo() (*base.PluginInfo, error) {
	return &base.PluginInfo{Name: "test-" + c.kind, PluginType: c.kind}, c.behave("PluginInfo", nil)
}

func (c common) SetConfig(config map[string]string) error {
	return c.behave("SetConfig", config)
}

// source answers with the numbers that the query lists.
type source struct{ common }

func (s source) Query(query string, span sdk.TimeRange) (sdk.TimestampedMetrics, error) {
	var points sdk.TimestampedMetrics
	for i, word := range strings.Fields(query) {
		value, _ := strconv.ParseFloat(word, 64)
		points = append(points, sdk.TimestampedMetric{Timestamp: span.From.Add(time.Duration(i) * time.Second), Value: value})
	}
	return points, s.behave("Query", map[string]any{"query": query, "from": span.From.UnixMilli(), "to": span.To.UnixMilli()})
}

func (s source) QueryMultiple(string, sdk.TimeRange) ([]sdk.TimestampedMetrics, error) {
	return nil, errors.New("not used")
}

// strategy wants the sum of its "spare" key and the points.
type strategy struct{ common }

func (s strategy) Run(eval *sdk.ScalingCheckEvaluation, count int64) (*sdk.ScalingCheckEvaluation, error) {
	wanted, _ := strconv.ParseInt(eval.Check.Strategy.Config["spare"], 10, 64)
	for _, point := range eval.Metrics {
		wanted += int64(point.Value)
	}
	if step, err := strconv.ParseInt(eval.Check.Strategy.Config["step"], 10, 64); err == nil {
		wanted = count + step
	}
	if wanted != count {
		eval.Action = &sdk.ScalingAction{Count: wanted, Reason: "the sum", Direction: sdk.ScaleDirectionUp, Meta: map[string]any{"by": "sum"}}
	}
	if wanted < count {
		eval.Action.Direction = sdk.ScaleDirectionDown
	}
	return eval, s.behave("Run", map[string]any{"check": eval.Check, "count": count})
}

// target keeps its count in the file that its "name" key names.
type target struct{ common }

func (t target) Status(config map[string]string) (*sdk.TargetStatus, error) {
	if err := t.behave("Status", config); err != nil || read("Status") == "not-ready" {
		return &sdk.TargetStatus{}, err
	}
	count, _ := strconv.ParseInt(read(config["name"]), 10, 64)
	return &sdk.TargetStatus{Ready: true, Count: count, Meta: map[string]string{sdk.TargetStatusMetaKeyLastEvent: read("event")}}, nil
}

func (t target) Scale(action sdk.ScalingAction, config map[string]string) error {
	err := t.behave("Scale", map[string]any{"action": action, "config": config})
	if err != nil || action.Count == sdk.StrategyActionMetaValueDryRunCount {
		return err
	}
	path := filepath.Join(os.Args[1], config["name"])
	return errors.Join(os.WriteFile(path+".new", []byte(fmt.Sprint(action.Count)), 0o600), os.Rename(path+".new", path))
}

func main() {
	defer record("exit", nil)
	kind := strings.TrimPrefix(filepath.Base(os.Args[0]), "test-")
	record("start", os.Args[2:])
	for read("start") == "hang" {
		time.Sleep(10 * time.Millisecond)
	}
	if line := read("start"); line != "" {
		fmt.Println(line)
	}
	plugins.Serve(func(log hclog.Logger) any {
		c := common{kind, log}
		return map[string]any{"apm": source{c}, "strategy": strategy{c}, "target": target{c}}[kind]
	})
}
