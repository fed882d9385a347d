// The history that the leader keeps, as the plots that suit each subject.
import { api, body } from "../api";
import { useMay } from "../caller";
import { bytes, number, span } from "../format";
import { useLive } from "../live";
import { useParameter } from "../place";
import { Chart, type ChartSpec, type Line } from "./chart";
import { Select } from "./controls";
import { Card, Empty, Loaded } from "./layout";

export type Subject = { subject: "cluster" | "node" | "tenant" | "pool" | "instance"; name?: string; tenant?: string };

const spans = { "10m": "Last 10 minutes", "1h": "Last hour", "24h": "Last 24 hours" };

export const waited = (seconds: number) => (seconds === 0 ? "0 s" : seconds >= 1 && seconds < 10 ? `${seconds.toFixed(1)} s` : span(seconds));

const resource = (name: string): Line[] => [
	{ measure: `${name}_used`, name: "Used", tone: "busy" },
	{ measure: `${name}_reserved`, name: "Reserved", tone: "warn", is: "bound" },
	{ measure: name, name: "Installed", tone: "plain", is: "bound" },
];

const use: ChartSpec[] = [
	{ title: "CPU, in cores", lines: resource("cpu"), spell: number, least: 0.01 },
	{ title: "Memory", lines: resource("memory"), spell: bytes, least: 2 ** 20, ticks: "binary" },
	{
		title: "Network",
		lines: [
			{ measure: "network_in", name: "In", tone: "busy" },
			{ measure: "network_out", name: "Out", tone: "good" },
		],
		spell: (rate) => `${bytes(rate)}/s`,
		least: 1024,
		ticks: "binary",
	},
];

const percentile = (rank: "p50" | "p90" | "p99", name: string, tone: Line["tone"]): Line => ({
	measure: `wait_${rank}`,
	name,
	tone,
	is: "dots",
	overall: ({ waits }) => (waits && waits.hits + waits.misses > 0 ? waits[rank] : undefined),
});

const counts = { spell: number, least: 2, ticks: "whole" } as const;

const charts: Record<Subject["subject"], ChartSpec[]> = {
	cluster: use,
	node: use,
	instance: use,
	tenant: [
		...use,
		{
			...counts,
			title: "Instances",
			lines: [
				{ measure: "running", name: "Running", tone: "good" },
				{ measure: "pending", name: "Pending", tone: "warn" },
			],
		},
	],
	pool: [
		{
			...counts,
			title: "Stock",
			lines: [
				{ measure: "ready", name: "Ready", tone: "good" },
				{ measure: "starting", name: "Starting", tone: "busy" },
				{ measure: "target", name: "Target", tone: "plain", is: "bound" },
			],
		},
		{
			...counts,
			title: "Demand",
			lines: [
				{ measure: "leased", name: "Leased", tone: "busy" },
				{ measure: "waiting", name: "Waiting", tone: "warn" },
			],
		},
		{
			...counts,
			title: "Requests",
			lines: [
				{ measure: "hits", name: "At once", tone: "good", is: "bars" },
				{ measure: "misses", name: "After waiting", tone: "warn", is: "bars" },
				{ measure: "abandoned", name: "Gave up", tone: "bad", is: "bars" },
			],
			empty: "No lease was asked for in this time.",
		},
		{
			title: "Wait",
			lines: [percentile("p50", "Median", "busy"), percentile("p90", "90th", "warn"), percentile("p99", "99th", "bad")],
			spell: waited,
			least: 0.1,
			empty: "No lease was granted in this time.",
		},
	],
};

/** The plots that suit a subject. An instance is named by its ID. Those of the cluster and of a node are only for the admin. */
export function Plots(of: Subject) {
	return useMay()("admin") || (of.subject !== "cluster" && of.subject !== "node") ? <History {...of} /> : null;
}

function History({ subject, name, tenant }: Subject) {
	const [asked, choose] = useParameter("span", "10m");
	const chosen = (Object.hasOwn(spans, asked) ? asked : "10m") as keyof typeof spans;
	// A shared pool's tenant may be one that the viewer cannot act in.
	const query = { subject, span: chosen, name: subject === "pool" && tenant ? `${tenant}:${name}` : name };
	const live = useLive(["usage"], [subject, query.name, chosen], () => body(api.GET("/v1/series", { params: { query } })));
	return (
		<section class="plots" aria-label="History">
			<header>
				<h2>History</h2>
				<Select name="Span of the plots" value={chosen} set={choose} options={Object.entries(spans)} />
			</header>
			<Loaded live={live}>
				{(series) =>
					Object.values(series.values).some((values) => values?.some((value) => value !== null)) ? (
						<div class={charts[subject].length % 3 ? "charts pairs" : "charts"}>
							{charts[subject].map((spec) => (
								<Chart key={spec.title} spec={spec} series={series} />
							))}
						</div>
					) : (
						<Card flush>
							<Empty>
								Nothing has been measured in this time. Plots begin within 15 seconds of a start, and again when the cluster has a new leader.
							</Empty>
						</Card>
					)
				}
			</Loaded>
		</section>
	);
}
