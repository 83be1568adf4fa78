//go:build bench

package main

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"slices"
	"text/template"
)

// The plotting area, in pixels.
const plotLeft, plotRight, plotTop, plotBottom = 90, 560, 50, 330

var plotTemplate = template.Must(template.New("").Parse(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 660 390" width="660" font-family="sans-serif" font-size="13">
<rect width="660" height="390" fill="white"/>
<text x="310" y="24" text-anchor="middle" font-size="15">CPU from start until idle: a dot for each start, a line through the highest</text>
<text x="310" y="378" text-anchor="middle">Services / nodes (both axes are logarithmic)</text>
{{- range .YTicks}}
<path d="M70 {{.Y}}H580" stroke="#ddd"/><text x="62" y="{{.Y}}" dy="4" text-anchor="end">{{.Label}}</text>
{{- end}}
{{- range .XTicks}}
<text x="{{.X}}" y="352" text-anchor="middle">{{.Label}}</text>
{{- end}}
{{- range .Lines}}
<g fill="{{.Colour}}">
<polyline points="{{range .Marks}}{{.X}},{{.Y}} {{end}}" fill="none" stroke="{{.Colour}}" stroke-width="2"/>
{{- range .Dots}}
<circle cx="{{.X}}" cy="{{.Y}}" r="4" opacity="0.6"/>
{{- end}}
<text x="{{.End.X}}" y="{{.End.Y}}" dx="12" dy="4" font-weight="bold">{{.End.Label}}</text>
</g>
{{- end}}
</svg>
`))

type mark struct {
	X, Y  int
	Label string
}

type line struct {
	Colour string
	Marks  []mark
	Dots   []mark
	End    mark
}

// logScale maps low and high to the pixels from and to.
func logScale(low, high float64, from, to int) func(float64) int {
	span := math.Log(max(high/low, 2))
	return func(value float64) int { return from + int(math.Round(float64(to-from)*math.Log(value/low)/span)) }
}

// curve is a controller's sweep with its run at the full size.
func (r results) curve(who controller) []point {
	points := slices.Clone(r.Sweep[who])
	if c, ok := r.Comparison[who]; ok {
		points = append(points, point{r.Settings.Compared, c.StartCPUSeconds})
	}
	slices.SortFunc(points, func(a, b point) int { return a.Size.Services - b.Size.Services })
	return points
}

func (r results) writePlot(path string) error {
	var sizes, seconds []float64
	for _, p := range slices.Concat(r.curve(stock), r.curve(ballast)) {
		sizes, seconds = append(sizes, float64(p.Size.Services)), append(seconds, p.CPUSeconds...)
	}
	lowest, highest := int(math.Floor(math.Log10(slices.Min(seconds)))), int(math.Ceil(math.Log10(slices.Max(seconds))))
	x := logScale(slices.Min(sizes), slices.Max(sizes), plotLeft, plotRight)
	y := logScale(math.Pow10(lowest), math.Pow10(highest), plotBottom, plotTop)

	var plot struct {
		XTicks, YTicks []mark
		Lines          []line
	}
	for power := lowest; power <= highest; power++ {
		plot.YTicks = append(plot.YTicks, mark{Y: y(math.Pow10(power)), Label: fmt.Sprint(math.Pow10(power), " s")})
	}
	colours := map[controller]string{stock: "#c2410c", ballast: "#1d4ed8"}
	for _, who := range []controller{stock, ballast} {
		l := line{Colour: colours[who]}
		for _, p := range r.curve(who) {
			l.End = mark{x(float64(p.Size.Services)), y(slices.Max(p.CPUSeconds)), who.title()}
			l.Marks = append(l.Marks, l.End)
			for _, start := range p.CPUSeconds {
				l.Dots = append(l.Dots, mark{X: l.End.X, Y: y(start)})
			}
			if tick := (mark{X: l.End.X, Label: fmt.Sprintf("%d / %d", p.Size.Services, p.Size.Nodes)}); !slices.Contains(plot.XTicks, tick) {
				plot.XTicks = append(plot.XTicks, tick)
			}
		}
		plot.Lines = append(plot.Lines, l)
	}
	var svg bytes.Buffer
	if err := plotTemplate.Execute(&svg, plot); err != nil {
		return err
	}
	fmt.Printf("\nThe plot is %s\n", path)
	return os.WriteFile(path, svg.Bytes(), 0o644)
}
