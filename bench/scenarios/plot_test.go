package scenarios_test

import (
	"bytes"
	"fmt"
	"image/color"
	"net/http"
	"slices"
	"time"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/text"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/retry/retry/internal/scenario"
)

// Blue and orange stay apart for color-blind readers.
var (
	succeeded = color.RGBA{0x1f, 0x6f, 0xb5, 0xff}
	failed    = color.RGBA{0xf0, 0x8a, 0x24, 0xff}
	shade     = color.Gray{0xe4}
)

// chart is a scenario's requests over time, with a panel for each library.
type chart struct {
	title, subtitle string
	// span is how much of the run is shown, in bars of width bar.
	span, bar, tick time.Duration
	yLabel, failure string
	// shaded names the period from shadedFrom to shadedTo.
	shaded               string
	shadedFrom, shadedTo time.Duration
	// firstOnly leaves out the requests of all processes but the first.
	firstOnly bool
	summary   func(outcome) string
}

func charts() map[string]chart {
	callsSucceeded := func(o outcome) string { return fmt.Sprintf("%.1f%% of calls succeed", 100*o.Select(nil).Success()) }
	const s = time.Second
	return map[string]chart{
		"window": {
			title:    "50 workers meet a quota of 100 requests a minute that nobody declared",
			subtitle: "Simulated. The first 5 minutes are drawn. Totals are for all 2,000 jobs; one that is given up is submitted again.",
			span:     300 * s, bar: 5 * s, tick: 60 * s, yLabel: "requests in 5 s", failure: "refused with 429",
			summary: func(o outcome) string {
				return fmt.Sprintf("%d refused, %d given up, %.1f min", o.Refusals(), o.Select(nil).Failed, o.Took.Minutes())
			},
		},
		"restart": {
			title:    "A server restarts under 200 new calls a second",
			subtitle: "Simulated. It can serve 400 a second. An attempt times out after 1 s, and a call after 60 s.",
			span:     150 * s, bar: s, tick: 30 * s, yLabel: "requests a second", failure: "503 or timed out",
			shaded: "server is down", shadedFrom: 30 * s, shadedTo: 60 * s, summary: callsSucceeded,
		},
		"blip-200ms": {
			title:    "A server is down for 200 ms under 200 new calls a second",
			subtitle: "Simulated. A call takes about 1 s and has a deadline of 5 s.",
			span:     10 * s, bar: s / 10, tick: 2 * s, yLabel: "requests in 100 ms", failure: "refused with 503",
			shaded: "server is down", shadedFrom: s, shadedTo: s + s/5,
			summary: func(o outcome) string { return fmt.Sprintf("%d calls fail", o.Select(nil).Failed) },
		},
		"fleet-8-bucket": {
			title:    "8 processes of 16 workers share a quota of 50 requests a second, and nothing else",
			subtitle: "Simulated. The first 2 minutes are drawn. Totals are for 5 minutes.",
			span:     120 * s, bar: s, tick: 30 * s, yLabel: "requests a second", failure: "refused with 429",
			summary: func(o outcome) string {
				return fmt.Sprintf("%d refused, %d given up", o.Refusals(), o.Select(nil).Failed)
			},
		},
		"rival-polite": {
			title:    "32 workers share 50 requests a second with 32 of another client, which only backs off",
			subtitle: "Simulated. Only our own requests are drawn.",
			span:     300 * s, bar: 5 * s, tick: 60 * s, yLabel: "requests in 5 s", failure: "refused with 429", firstOnly: true,
			summary: func(o outcome) string {
				return fmt.Sprintf("%d calls done", o.Done(300*s, func(c scenario.Call) bool { return c.Process == 0 }))
			},
		},
		"overload": {
			title:    "A server slows down for 20 s under 200 new calls a second",
			subtitle: "Simulated. It can serve 250 a second, or 50 while slow. An attempt times out after 1 s, and a call after 60 s.",
			span:     200 * s, bar: s, tick: 50 * s, yLabel: "requests a second", failure: "timed out",
			shaded: "server is slow", shadedFrom: 30 * s, shadedTo: 50 * s, summary: callsSucceeded,
		},
	}
}

func sans(size vg.Length) text.Style {
	return text.Style{
		Font:  font.Font{Typeface: "Liberation", Variant: "Sans", Size: size},
		Color: color.Black, Handler: plot.DefaultTextHandler,
	}
}

// draw returns an SVG with its own white background, so it suits dark pages too.
func (c chart) draw(outcomes []outcome) ([]byte, error) {
	const width, height, margin, heading, caption, columns = 720, 460, 12, 66, 36, 3
	// The gRPC panel would repeat the HTTP one.
	outcomes = slices.Delete(slices.Clone(outcomes), 1, 2)
	var panels []*plot.Plot
	top := 0.0
	for _, o := range outcomes {
		panel := c.panel(o)
		panels, top = append(panels, panel), max(top, panel.Y.Max)
	}
	for i, panel := range panels {
		panel.Y.Max = top
		if i%columns == 0 {
			panel.Y.Label.Text = c.yLabel
		}
	}

	svg := vgsvg.New(width, height)
	page := draw.New(svg)
	page.SetColor(color.White)
	page.Fill(page.Path())
	page = draw.Crop(page, margin, -margin, margin, -margin)
	c.heading(page)
	grid := slices.Collect(slices.Chunk(panels, columns))
	tiles := draw.Tiles{Rows: len(grid), Cols: columns, PadX: margin, PadTop: caption, PadY: caption + margin}
	for row, canvases := range plot.Align(grid, tiles, draw.Crop(page, 0, 0, 0, -heading)) {
		for column, canvas := range canvases {
			grid[row][column].Draw(canvas)
			c.caption(page, vg.Point{X: grid[row][column].DataCanvas(canvas).Min.X - margin, Y: canvas.Max.Y}, outcomes[row*columns+column])
		}
	}

	var out bytes.Buffer
	_, err := svg.WriteTo(&out)
	// Few browsers have Liberation Sans. These two have the same widths.
	return bytes.ReplaceAll(out.Bytes(), []byte("Liberation Sans"), []byte("Liberation Sans,Arial,Helvetica,sans-serif")), err
}

// heading writes the title, the subtitle and the key.
func (c chart) heading(page draw.Canvas) {
	style := sans(11)
	at := vg.Point{X: page.Min.X, Y: page.Max.Y - 14}
	page.FillText(sans(16), at, c.title)
	at.Y -= 18
	page.FillText(style, at, c.subtitle)
	at.Y -= 18
	key := func(fill color.Color, label string) {
		page.SetColor(fill)
		page.Fill(vg.Rectangle{Min: at, Max: at.Add(vg.Point{X: 12, Y: 12})}.Path())
		page.FillText(style, at.Add(vg.Point{X: 16}), label)
		at.X += style.Width(label) + 36
	}
	key(succeeded, "succeeded")
	key(failed, c.failure)
	if c.shaded != "" {
		key(shade, c.shaded)
	}
}

// caption writes a library's name and its result above a point.
func (c chart) caption(page draw.Canvas, at vg.Point, o outcome) {
	name := sans(13)
	if o.ours {
		o.name, name.Color = "retry (this library)", succeeded
	}
	page.FillText(name, at.Add(vg.Point{Y: 21}), o.name)
	page.FillText(sans(10), at.Add(vg.Point{Y: 7}), c.summary(o))
}

func (c chart) panel(o outcome) *plot.Plot {
	all, good := make([]float64, c.span/c.bar), make([]float64, c.span/c.bar)
	for _, request := range o.Requests {
		if request.At < c.span && (!c.firstOnly || request.Process == 0) {
			all[request.At/c.bar]++
			if request.Status == http.StatusOK {
				good[request.At/c.bar]++
			}
		}
	}

	p := plot.New()
	p.X.Label.Text = "seconds"
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Padding = 0
		axis.Label.TextStyle.Font, axis.Tick.Label.Font = sans(10).Font, sans(10).Font
	}
	var ticks plot.ConstantTicks
	for at := time.Duration(0); at <= c.span; at += c.tick {
		ticks = append(ticks, plot.Tick{Value: at.Seconds(), Label: fmt.Sprint(at.Seconds())})
	}
	p.X.Tick.Marker = ticks
	p.Add(band{c.shadedFrom, c.shadedTo}, c.area(all, failed), c.area(good, succeeded))
	return p
}

// area draws bars as one outline, which keeps the file small.
func (c chart) area(counts []float64, fill color.Color) *plotter.Polygon {
	outline := plotter.XYs{{}}
	for i, n := range counts {
		outline = append(outline,
			plotter.XY{X: float64(i) * c.bar.Seconds(), Y: n}, plotter.XY{X: float64(i+1) * c.bar.Seconds(), Y: n})
	}
	return &plotter.Polygon{XYs: []plotter.XYs{append(outline, plotter.XY{X: c.span.Seconds()})}, Color: fill}
}

// band shades a period over a panel's whole height.
type band struct{ from, to time.Duration }

func (b band) Plot(canvas draw.Canvas, p *plot.Plot) {
	x, _ := p.Transforms(&canvas)
	area := canvas.Rectangle
	area.Min.X, area.Max.X = x(b.from.Seconds()), x(b.to.Seconds())
	canvas.SetColor(shade)
	canvas.Fill(area.Path())
}
