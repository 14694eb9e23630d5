package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	metricspb "go.opentelemetry.io/proto/otlp/metrics/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	"google.golang.org/protobuf/proto"

	"github.com/steplens/steplens/internal/record"
	"github.com/steplens/steplens/internal/record/keyvalue"
	"github.com/steplens/steplens/internal/record/recordtest"
	"github.com/steplens/steplens/internal/testkit"
)

// faintTexts lists the texts of the page and its canvases whose contrast, as WCAG 2 defines it, is under 4.5:1.
const faintTexts = `(() => {
	const probe = new OffscreenCanvas(1, 1).getContext("2d", {willReadFrequently: true});
	const parse = (colour) => {
		probe.clearRect(0, 0, 1, 1);
		probe.fillStyle = colour;
		probe.fillRect(0, 0, 1, 1);
		return [...probe.getImageData(0, 0, 1, 1).data];
	};
	const over = (top, below, opacity = 1) => below.map((value, i) => value + (top[i] - value) * opacity * top[3] / 255).slice(0, 3);
	const behind = (e) => e ? over(parse(getComputedStyle(e).backgroundColor), behind(e.parentElement)) : [255, 255, 255];
	const opacityOf = (e) => e ? getComputedStyle(e).opacity * opacityOf(e.parentElement) : 1;
	const luminance = (colour) => colour.map((value) => value / 255)
		.map((value) => value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4)
		.reduce((sum, value, i) => sum + value * [0.2126, 0.7152, 0.0722][i], 0);
	const faint = new Map();
	const check = (text, colour, background, opacity) => {
		const [a, b] = [over(parse(colour), background, opacity), background].map((c) => luminance(c) + 0.05);
		const ratio = Math.max(a / b, b / a);
		if (ratio < 4.5) faint.set(ratio.toFixed(2), text.slice(0, 30) + " has " + ratio.toFixed(2));
	};
	for (const e of document.querySelectorAll("#app *")) {
		if (!e.checkVisibility()) continue;
		const own = e.value || [...e.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE).map((node) => node.data).join("").trim();
		if (own) check(own, getComputedStyle(e).color, behind(e), opacityOf(e));
		if (e.placeholder) check(e.placeholder, getComputedStyle(e, "::placeholder").color, behind(e), opacityOf(e));
		for (const part of ["::before", "::after"]) {
			const {content, color} = getComputedStyle(e, part);
			if (/^".+"$/.test(content)) check(content, color, behind(e), opacityOf(e));
		}
		for (const drawn of e.texts ?? []) check(drawn.text, drawn.colour, over(drawn.behind, behind(e)), 1);
	}
	return [...faint.values()].join("; ");
})()`

// badLabels lists the labels that an axis has twice, those that a canvas cuts off, and a scale of time that has only its zero.
const badLabels = `[...document.querySelectorAll("canvas")].flatMap((canvas) => {
	const {texts} = canvas;
	const bottom = Math.max(...texts.map(({y}) => y));
	const left = Math.min(...texts.filter(({align}) => align === "right").map(({x}) => x));
	const axes = [texts.filter(({y}) => y === bottom), texts.filter(({x, y}) => x === left && y < bottom)];
	return [
		...axes.flatMap((axis) => axis.filter(({text}, i) => axis.findIndex((other) => other.text === text) < i)).map(({text}) => text + " is repeated"),
		...texts.filter(({left, right}) => left < -1 || right > canvas.width + 1).map(({text}) => text + " is cut off"),
		...(axes[0].length === 1 && axes[0][0].text === "0 s" ? ["0 s is the only label"] : []),
	];
}).join("; ")`

// outOfSight lists what a reader would have to scroll sideways for, and lines that have no room to be read.
const outOfSight = `[
	document.documentElement.scrollWidth > innerWidth && "the page",
	...[...document.querySelectorAll("td, th, input, select, button, .tabs a, .logs .line, .headlines dd, .finding h2 span, .waits p")]
		.filter((e) => e.checkVisibility() && !e.closest(".flame"))
		.filter((e) => e.getBoundingClientRect().right > innerWidth || e.matches(".line") && e.clientWidth < 200)
		.map((e) => e.tagName + " " + e.textContent.slice(0, 30)),
].filter(Boolean).slice(0, 5).join("; ")`

func TestViewerCanBeReadInBothThemesAndOnAPhone(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	server := testkit.Serve(t, capturePaths("train-slow-compute", "train-hang", "hook-ranks-one-logs", "rl-judger-failures", "rl-long-tail",
		"hook-rl-gateway-slow", "why-gateway-timeouts", "serve-vllm-slow-replica", "h100-per-tensor-sync", "dumps-grid")...)
	resource := recordtest.Attributes{"steplens.run.id": "flat", "dl.rank": 0}
	sendTo(t, server, recordtest.Logs(resource, recordtest.Event{Name: "the loader has begun its second epoch"}))
	for i := range 10 {
		// The values differ only in their fifth digit, and the times by less than a second.
		sendTo(t, server, recordtest.Gauge(resource, "loss", time.Duration(i)*50*time.Millisecond, 2.3025+float64(i)*1e-4))
	}
	empty := testkit.Serve(t)

	const failures = "20260910-085840-27001-9daa37e5"
	pages := []string{
		"", "findings?run=llama-sft", "findings?run=gpt-pretrain-02", "training?run=hook-ranks-one-logs&flame_ranks=0",
		"rollouts?run=" + failures, "rollouts?run=hook-rl-gateway-slow", "serving?run=vllm-server", "findings?run=steplens-gateway",
		"metrics?run=flat", "logs?run=flat", "search?text=duration>1s&run=" + failures, "compare?before=gpt-pretrain-02&after=llama-sft",
		"trace?run=hook-rl-gateway-slow&id=3-1", "logs?run=flat&rank=x",
		"training?run=h100-per-tensor-sync", "findings?run=dumps-1231-234824-84b8", "findings?run=flat&finding=hang",
		"findings?run=20260910-085840-51101-44dcda6a",
	}
	for _, screen := range []struct {
		name          string
		width, height int64
	}{{"desktop", 1280, 900}, {"phone", 375, 700}} {
		read(t, b, screen.name, func(r reader) {
			r.must(r.Do(chromedp.EmulateViewport(screen.width, screen.height)), "set the screen's size")
			check := func(page string) {
				report := func(list string) {
					if found := r.text(list); found != "" {
						r.Errorf("%s: %s", page, found)
					}
				}
				report(badLabels)
				if screen.name == "phone" {
					report(outOfSight)
					return
				}
				for range 2 {
					report(faintTexts)
					r.text(`document.querySelector("[aria-label^='Use the']").click()`)
					r.await("true")
				}
			}
			r.open(empty.UI)
			check("welcome")
			r.openRecording(server)
			for _, page := range pages {
				r.goTo(page)
				r.wantNoText(".empty", "stored")
				check(page)
			}
		})
	}
}

func TestViewerDrawsAGaugeByItsSteps(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	server := testkit.Serve(t)
	// An exporter sends the points of twenty steps at a time, all with the time of the export.
	for export := range 3 {
		gauges := map[string]*metricspb.Gauge{"loss": {}, "temperature": {}}
		add := func(name, key string, number int) {
			gauges[name].DataPoints = append(gauges[name].DataPoints, &metricspb.NumberDataPoint{
				TimeUnixNano: uint64(recordtest.Epoch.Add(time.Duration(export) * time.Minute).UnixNano()),
				Value:        &metricspb.NumberDataPoint_AsDouble{AsDouble: 100 - float64(number)},
				Attributes:   []*commonpb.KeyValue{keyvalue.Of(key, number)},
			})
		}
		for step := 20 * export; step < 20*(export+1); step++ {
			add("loss", "step", step)
		}
		add("temperature", "gpu", 0)
		add("temperature", "gpu", 1)
		scope := &metricspb.ScopeMetrics{}
		for name, gauge := range gauges {
			scope.Metrics = append(scope.Metrics, &metricspb.Metric{Name: name, Data: &metricspb.Metric_Gauge{Gauge: gauge}})
		}
		encoded, err := proto.Marshal(&metricspb.MetricsData{ResourceMetrics: []*metricspb.ResourceMetrics{{
			Resource:     &resourcepb.Resource{Attributes: []*commonpb.KeyValue{keyvalue.Of("steplens.run.id", "gauged")}},
			ScopeMetrics: []*metricspb.ScopeMetrics{scope},
		}}})
		if err != nil {
			t.Fatal(err)
		}
		sendTo(t, server, record.Request{Signal: record.Metrics, Proto: encoded})
	}

	read(t, b, "a step makes a curve, and another attribute makes a series", func(r reader) {
		r.open(server.UI + "/#/metrics?run=gauged")
		r.want(`document.querySelector(".lines[aria-label=loss]").ariaValueMax`, "59")
		r.press(".lines[aria-label=loss]", kb.End)
		r.see(".tooltip", "")
		r.wantText(".tooltip", "step 59")
		r.wantText(".tooltip", "41")
		r.wantText("[aria-label=temperature] .legend", "gpu=1")
	})
}

func TestViewerExplainsRollouts(t *testing.T) {
	t.Parallel()
	b := startBrowser(t)
	server := testkit.Serve(t)
	sendTo(t, server, plainRollouts("agents", 1, 4, 100))
	const list = "[aria-label=Rollouts]"

	read(t, b, "a failed rollout's error is in the list", func(r reader) {
		r.open(server.UI + "/#/rollouts?run=agents&status=failed")
		r.wantText(list, "the sandbox ran out of disk")
	})

	read(t, b, "the lowest label is the last rollout's whole id", func(r reader) {
		r.openRecording(server)
		r.goTo("rollouts?run=agents&step=2")
		r.want(`document.querySelector("[data-picture=rollout-bars] canvas").texts
			.filter(({text}) => /WORK|sample/.test(text)).sort((a, b) => b.y - a.y)[0].text`, rolloutID(2, 99))
		r.want(badLabels, "")
	})

	read(t, b, "opening a step filters the list", func(r reader) {
		r.open(server.UI + "/#/rollouts?run=agents")
		r.wantText(list+" header", "300 rollouts")
		r.press("[data-picture=rollout-steps] canvas", kb.ArrowRight+kb.Enter)
		r.see("h3", "The rollouts of step 1")
		r.wantText(list+" header", "100 rollouts")
		r.click("[aria-label='Next step']", "")
		r.see("h3", "The rollouts of step 2")
		r.wantText(list, "step2")
		r.wantNoText(list, "step1")
	})

	read(t, b, "a bad filter is named in words", func(r reader) {
		for parameter, want := range map[string]string{
			"min_seconds": "The shortest duration", "max_seconds": "The longest duration", "min_reward": "The lowest reward",
			"max_reward": "The highest reward", "step": "The step", "offset": "The first row",
		} {
			r.goTo(fmt.Sprintf("rollouts?run=agents&%s=many", parameter))
			r.wantText(".failure", want)
			r.wantNoText(".failure", "_")
		}
	})
}
