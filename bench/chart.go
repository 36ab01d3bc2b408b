package main

import (
	"fmt"
	"html"
	"math"
	"slices"
)

// Sizes are in pixels. lowest and highest are log2 of the axis limits.
const (
	chartWidth, rowHeight = 880, 26
	plotLeft, plotRight   = 370, 760
	plotTop               = 70
	lowest, highest       = -2, 6
)

func chartX(ratio float64) float64 {
	return plotLeft + (plotRight-plotLeft)*(min(max(math.Log2(ratio), lowest), highest)-lowest)/(highest-lowest)
}

// chart returns an SVG that shows each row's ratio as a bar, starting from 1 on a log2 axis.
func chart(rows []row) []byte {
	bottom := plotTop + rowHeight*len(rows)
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="13" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="22" font-size="15" font-weight="bold">How many times better Arus does, with fsync on</text>
<text x="12" y="42" fill="#555">Bars are medians, lines span the runs, and diamonds are targets. Left of 1×, Arus does worse.</text>
`, chartWidth, bottom+12)
	for doublings := lowest; doublings <= highest; doublings++ {
		ratio := math.Exp2(float64(doublings))
		svg = fmt.Appendf(svg, `<path d="M%.1f %dV%d" stroke="#ddd"/><text x="%.1[1]f" y="%[4]d" text-anchor="middle" fill="#555">%v×</text>`+"\n",
			chartX(ratio), plotTop, bottom, plotTop-6, ratio)
	}
	for i, r := range rows {
		svg = r.draw(svg, plotTop+rowHeight*i+rowHeight/2)
	}
	return fmt.Appendf(svg, `<path d="M%.1f %dV%d" stroke="#222"/>`+"\n</svg>\n", chartX(1), plotTop, bottom)
}

func (r row) draw(svg []byte, y int) []byte {
	ratio, color, verdict := r.ratios.median(), "#e69f00", "missed"
	if r.met() {
		color, verdict = "#56b4e9", "met"
	}
	svg = fmt.Appendf(svg, `<text x="12" y="%d">%s</text><text x="210" y="%[1]d" fill="#555">vs %[3]s</text>`,
		y+4, html.EscapeString(r.work), html.EscapeString(rivals[r.rival]))
	svg = fmt.Appendf(svg, `<path d="M%.1f %dH%.1f" stroke="%s" stroke-width="16"/>`, chartX(1), y, chartX(ratio), color)
	svg = fmt.Appendf(svg, `<path d="M%.1f %dH%.1f" stroke="#222"/>`, chartX(slices.Min(r.ratios)), y, chartX(slices.Max(r.ratios)))
	svg = fmt.Appendf(svg, `<path d="M%.1f %dl5 5 -5 5 -5 -5z" fill="#fff" stroke="#222"/>`, chartX(r.ratio), y-5)
	return fmt.Appendf(svg, `<text x="%d" y="%d">%s×, %s</text>`+"\n", plotRight+16, y+4, twoDecimals(ratio), verdict)
}
