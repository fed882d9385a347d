// One plot over time, with a legend that gives the latest values, or those under the pointer.
import "uplot/dist/uPlot.min.css";
import "./chart.css";
import { useEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import type { Schemas } from "../api";
import { Cell, useCell } from "../cell";
import { Card } from "./layout";
import type { Tone } from "./marks";

/** A bound is dashed and has no area. One that is far above the rest is named in the legend, and not given room. Bars are stacked. */
export type Line = {
	measure: string;
	name: string;
	tone: Tone;
	is?: "bound" | "bars" | "dots";
	/** What the legend says in place of the latest value. */
	overall?: (series: Schemas["Series"]) => number | undefined;
};

/** Least is the lowest top that the axis has. Ticks says which round numbers it takes. */
export type ChartSpec = { title: string; lines: Line[]; spell: (value: number) => string; least: number; ticks?: "binary" | "whole"; empty?: string };

type Values = (number | null)[];

const height = 170;
const binaryTicks = Array.from({ length: 52 }, (_, power) => 2 ** power);
const wholeTicks = Array.from({ length: 24 }, (_, at) => ([1, 2, 5][at % 3] ?? 1) * 10 ** Math.floor(at / 3));

// A canvas takes no colours from the style sheets, so it is drawn again when those change.
const look = new Cell(0);
const changeLook = () => look.set(look.value + 1);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", changeLook);
new MutationObserver(changeLook).observe(document.documentElement, { attributeFilter: ["data-theme"] });

function colourOf(within: HTMLElement, name: string): string {
	within.style.color = `var(--${name === "plain" ? "muted" : name})`;
	return getComputedStyle(within).color;
}

const clock = (seconds: number, exact = false) =>
	new Date(1000 * seconds).toLocaleTimeString([], { hour: "2-digit", minute: "2-digit", second: exact ? "2-digit" : undefined, hourCycle: "h23" });

const highest = (values: Values | undefined) => Math.max(0, ...(values ?? []).map((value) => value ?? 0));

function seriesOf(line: Line, host: HTMLElement): uPlot.Series {
	const stroke = colourOf(host, line.tone);
	const alone = (plot: uPlot, at: number) => {
		const values = plot.data[at] ?? [];
		return [...values.keys()].filter((step) => values[step] != null && values[step - 1] == null && values[step + 1] == null);
	};
	if (line.is === "bars") return { fill: stroke, width: 0, paths: uPlot.paths.bars?.({ size: [0.8] }), points: { show: false } };
	if (line.is === "dots") return { stroke, paths: () => null, points: { show: true, size: 5, fill: stroke } };
	if (line.is === "bound") return { stroke, width: 1.25, dash: [5, 4], points: { show: false } };
	return { stroke, width: 1.75, fill: stroke.replace(")", ", 0.08)"), points: { show: false, filter: alone, size: 5, fill: stroke } };
}

function optionsOf(spec: ChartSpec, lines: Line[], host: HTMLElement, point: (step: number | undefined) => void): uPlot.Options {
	const axis = {
		stroke: colourOf(host, "muted"),
		font: `12px ${getComputedStyle(host).fontFamily}`,
		grid: { stroke: colourOf(host, "line"), width: 1 },
		ticks: { show: false },
	};
	const top = (plot: uPlot) => {
		const tops = lines.map((_, at) => highest(plot.data[at + 1] as Values));
		const needed = Math.max(spec.least, ...tops.filter((_, at) => lines[at]?.is !== "bound"));
		return 1.08 * Math.max(needed, ...tops.filter((most) => most <= 8 * needed));
	};
	return {
		width: host.clientWidth,
		height,
		padding: [8, 18, 0, 0],
		legend: { show: false },
		cursor: { y: false, drag: { x: false }, points: { show: false } },
		scales: { y: { range: (plot) => [0, top(plot)] } },
		axes: [
			{
				...axis,
				size: 28,
				space: 70,
				values: (_, times) => times.map((time) => clock(time)),
				incrs: [60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200],
			},
			{
				...axis,
				size: 72,
				space: 28,
				values: (_, values) => values.map((value) => (value ? spec.spell(value) : "0")),
				...(spec.ticks && { incrs: spec.ticks === "binary" ? binaryTicks : wholeTicks }),
			},
		],
		series: [{}, ...lines.map((line) => seriesOf(line, host))],
		hooks: { setCursor: [(plot) => point(plot.cursor.idx ?? undefined)] },
	};
}

export function Chart({ spec, series }: { spec: ChartSpec; series: Schemas["Series"] }) {
	const [host, plot, theme] = [useRef<HTMLDivElement>(null), useRef<uPlot>(undefined), useCell(look)];
	const [pointed, point] = useState<number | undefined>(undefined);
	const valuesOf = (line: Line): Values => series.values[line.measure] ?? [];
	const lines = spec.lines.filter((line) => line.measure in series.values);
	// The first is drawn last, on top. Each bar reaches from the ground to the top of its part of the stack.
	const stacked = lines.map((line, at) =>
		valuesOf(line).map((value, step) =>
			line.is === "bars" && value !== null ? lines.slice(0, at).reduce((sum, below) => sum + (valuesOf(below)[step] ?? 0), value) : value,
		),
	);
	const data: uPlot.AlignedData = [series.times, ...stacked.toReversed()];
	const identity = `${theme} ${lines.map((line) => line.measure)}`;
	useEffect(() => {
		const element = host.current;
		if (!element) return;
		const made = new uPlot(optionsOf(spec, lines.toReversed(), element, point), data, element);
		const sizes = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height }));
		sizes.observe(element);
		plot.current = made;
		return () => {
			sizes.disconnect();
			made.destroy();
		};
	}, [identity]);
	useEffect(() => plot.current?.setData(data), [series]);

	const told = (line: Line) => {
		const values = valuesOf(line);
		if (pointed !== undefined) return values[pointed];
		if (line.is === "bars") return values.reduce((sum: number, value) => sum + (value ?? 0), 0);
		return line.overall ? line.overall(series) : values.slice(-3).findLast((value) => value !== null);
	};
	const isBlank = lines.every((line) => valuesOf(line).every((value) => value === null || (line.is === "bars" && value === 0)));
	return (
		<Card
			title={spec.title}
			actions={pointed !== undefined && <span class="muted">{clock(series.times[pointed] ?? 0, series.step < 60)}</span>}
			flush
		>
			<div class="chart">
				<div ref={host} role="img" aria-label={`${spec.title} over time`} />
				{isBlank && <p class="muted">{spec.empty ?? "Nothing has been measured in this time."}</p>}
			</div>
			<ul class="legend">
				{lines.map((line) => {
					const value = told(line);
					return (
						<li key={line.measure} class={`${line.tone} ${line.is ?? ""}`}>
							<span class="muted">{line.name}</span> <strong>{value == null ? "–" : spec.spell(value)}</strong>
						</li>
					);
				})}
			</ul>
		</Card>
	);
}
