//go:build bench

package main

import (
	"fmt"
	"slices"
	"strings"
)

// heapSlack is the growth that counts as none: maps and queues keep the room
// that their fullest moment needed.
const heapSlack = 1.02

func (r results) present(plotPath string) error {
	fmt.Printf("\n%s; %d workers; %d API requests a second\n", r.Machine, r.Settings.Workers, r.Settings.QPS)
	if len(r.Comparison) > 0 {
		r.printComparison()
	}
	if len(r.Throttling) > 0 {
		r.printThrottling()
	}
	if r.Large != nil {
		r.printLarge()
	}
	if len(r.Providers) > 0 {
		r.printGrowth()
	}
	if len(r.Sweep) == 0 {
		return nil
	}
	r.printSweep()
	return r.writePlot(plotPath)
}

func row(cells ...string) { fmt.Printf("| %s |\n", strings.Join(cells, " | ")) }

func header(cells ...string) {
	fmt.Println()
	row(cells...)
	fmt.Printf("|%s\n", strings.Repeat("---|", len(cells)))
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

// notRun fills the cells that need a controller which was left out.
const notRun = "–"

// pair formats one figure of both controllers, and their ratio.
func pair(runs map[controller]comparison, format string, figure func(comparison) float64) []string {
	cells := []string{notRun, notRun, notRun}
	for i, who := range []controller{stock, ballast} {
		if run, ok := runs[who]; ok {
			cells[i] = fmt.Sprintf(format, figure(run))
		}
	}
	if len(runs) == 2 && figure(runs[stock]) > 0 {
		cells[2] = ratio(figure(runs[ballast]) / figure(runs[stock]))
	}
	return cells
}

func ratio(value float64) string {
	if value > 0 && value < 0.1 {
		return fmt.Sprintf("1/%.0f", 1/value)
	}
	return fmt.Sprintf("%.2f", value)
}

func (r results) printComparison() {
	s := r.Settings
	services, call := float64(s.Compared.Services), s.Latency.Seconds()
	floor := services * call / float64(s.Workers)
	theirs, stockRan := r.Comparison[stock]
	ours, ballastRan := r.Comparison[ballast]
	line := func(name, format string, figure func(comparison) float64, target string, limit float64, known bool) {
		outcome := notRun
		if known && ballastRan {
			outcome = verdict(figure(ours) <= limit)
		}
		row(append(append([]string{name}, pair(r.Comparison, format, figure)...), target, outcome)...)
	}
	header(fmt.Sprintf("%s, %s a call", s.Compared, s.Latency), "Stock", "Ballast", "Ballast ÷ stock", "Target", "Outcome")
	startLine := func(which string, pick func([]float64) float64) {
		var limit float64
		if stockRan {
			limit = pick(theirs.StartCPUSeconds) / 40
		}
		line(fmt.Sprintf("CPU from start until idle, %s of %d", which, s.Starts), "%.2f s",
			func(c comparison) float64 { return pick(c.StartCPUSeconds) }, "1/40 of stock", limit, stockRan)
	}
	startLine("highest", slices.Max)
	startLine("lowest", slices.Min)
	line(fmt.Sprintf("CPU when %d nodes join", joiners(s.Compared.Nodes)), "%.2f s", func(c comparison) float64 { return c.JoinCPUSeconds },
		"1/15 of stock", theirs.JoinCPUSeconds/15, stockRan)
	line("Provider calls per Service for that", "%.2f", func(c comparison) float64 { return float64(c.JoinCalls) / services },
		"1.1", 1.1, true)
	line("All load balancers made", "%.2f s", func(c comparison) float64 { return c.MadeSeconds },
		fmt.Sprintf("1.3 × the floor of %.2f s", floor), 1.3*floor, true)
	line("New Service after a restart", "%.2f s", func(c comparison) float64 { return c.NewServiceSeconds },
		"2.5 × one call", 2.5*call, true)
	line("API writes on a restart", "%.0f", func(c comparison) float64 { return float64(c.RestartWrites) },
		"0", 0, true)
	line("Peak memory", "%.0f MiB", func(c comparison) float64 { return c.PeakMiB },
		"0.85 × stock", 0.85*theirs.PeakMiB, stockRan)
}

func (r results) printThrottling() {
	s := r.Settings
	header(fmt.Sprintf("%s, %d calls a second allowed", s.Throttled, s.CallsPerSecond), "Calls", "Throttled calls", "Time to converge")
	for _, who := range []controller{stock, ballast} {
		if t, ok := r.Throttling[who]; ok {
			took := fmt.Sprintf("%.1f s", t.Seconds)
			if !t.Converged {
				took = fmt.Sprintf("over %s, with %d made", took, t.Made)
			}
			row(who.title(), fmt.Sprint(t.Calls), fmt.Sprint(t.Throttled), took)
		}
	}
}

func (c controller) title() string { return strings.ToUpper(string(c[:1])) + string(c[1:]) }

func (r results) printSweep() {
	header("CPU of each start, in seconds", "Stock", "Ballast")
	curves := [][]point{r.curve(stock), r.curve(ballast)}
	// The controllers went through the same sizes, unless a run was cut short.
	for i := range max(len(curves[0]), len(curves[1])) {
		cells := []string{"", notRun, notRun}
		for column, points := range curves {
			if i < len(points) {
				var each []string
				for _, seconds := range slices.Sorted(slices.Values(points[i].CPUSeconds)) {
					each = append(each, fmt.Sprintf("%.2f", seconds))
				}
				cells[0], cells[1+column] = points[i].Size.String(), strings.Join(each, ", ")
			}
		}
		row(cells...)
	}
}

func (r results) printLarge() {
	s, l, f := r.Settings, r.Large, fmt.Sprintf
	start := func(u startUp) string {
		return f("%.2f s (%d API writes, all made in %.0f s)", u.CPUSeconds, u.APIWrites, u.MadeSeconds)
	}
	growth := l.Start.CPUSeconds / l.Base.CPUSeconds
	header(f("%s, %s a call", s.Large, s.LargeLatency), "Ballast", "Target", "Outcome")
	row("Peak memory, churn included", f("%.0f MiB", l.PeakMiB), "400 MiB", verdict(l.PeakMiB <= 400))
	row("CPU from start until idle", start(l.Start), "", "")
	row("The same at "+s.Base.String(), start(l.Base), "", "")
	row("Ratio of the two", f("%.1f", growth), "15", verdict(growth <= 15))
	row(f("Idle for %.0f s, with %d status reports and %d drift checks", s.IdleWindow.Seconds(), l.Heartbeats, l.DriftChecks),
		f("%.2f%% of a core", 100*l.IdleCoreShare), "under 2%", verdict(l.IdleCoreShare < 0.02))
	outcome := verdict(l.After.LiveHeapMiB <= heapSlack*l.Warm.LiveHeapMiB)
	if l.Churned < s.Churn {
		outcome = f("**cut short** of %d", s.Churn)
	}
	row(f("Live heap after 0, %d and %d Services came and went (%.0f s)", l.WarmChurned, l.Churned, l.ChurnSeconds),
		f("%.1f, %.1f, %.1f MiB", l.Before.LiveHeapMiB, l.Warm.LiveHeapMiB, l.After.LiveHeapMiB),
		f("last two within %.0f%%", 100*(heapSlack-1)), outcome)
	row("Resident memory then", f("%.0f, %.0f, %.0f MiB", l.Before.ResidentMiB, l.Warm.ResidentMiB, l.After.ResidentMiB), "", "")
	row("Goroutines then", f("%d, %d, %d", l.Before.Goroutines, l.Warm.Goroutines, l.After.Goroutines), "", "")
}
