// Each node as a tile that is filled by its use, in groups by a label.
import type { Schemas } from "../api";
import { useMay } from "../caller";
import { bytesOf, counted, percent } from "../format";
import { Link, nodePage, useParameter } from "../place";
import { Select } from "../ui/controls";
import { Card } from "../ui/layout";
import { type Tone, toneOf } from "../ui/marks";

type Node = Schemas["Node"];
type Measure = { key: string; name: string; of: (node: Node) => number; adminOnly?: boolean };

const cpuReserved = (node: Node) => node.cpu_reserved / node.cpu;
const memoryReserved = (node: Node) => bytesOf(node.memory_reserved) / bytesOf(node.memory);

const fullest: Measure = { key: "", name: "Reserved, CPU or memory", of: (node) => Math.max(cpuReserved(node), memoryReserved(node)) };
const measures: Measure[] = [
	fullest,
	{ key: "cpu", name: "CPU reserved", of: cpuReserved },
	{ key: "memory", name: "Memory reserved", of: memoryReserved },
	{ key: "cpu-used", name: "CPU used", of: (node) => (node.cpu_used ?? 0) / node.cpu, adminOnly: true },
	{ key: "memory-used", name: "Memory used", of: (node) => bytesOf(node.memory_used) / bytesOf(node.memory), adminOnly: true },
	{ key: "disk", name: "Disk used", of: (node) => 1 - bytesOf(node.disk_free) / bytesOf(node.disk) },
];

/** With more nodes than this, the tiles are too small for their names. */
const mostNamed = 96;

export function RackMap({ nodes }: { nodes: Node[] }) {
	const [[by, setBy], [fill, setFill]] = [useParameter("by", "rack"), useParameter("fill")];
	const isAdmin = useMay()("admin");
	const offered = measures.filter(({ adminOnly }) => isAdmin || !adminOnly);
	const measure = offered.find(({ key }) => key === fill) ?? fullest;
	const labels = [...new Set(["rack", "partition", by, ...nodes.flatMap((node) => Object.keys(node.labels ?? {}))])];
	const groupOf = (node: Node) => (by === "partition" ? node.partition : (new Map(Object.entries(node.labels ?? {})).get(by) ?? ""));
	const groups = [...Map.groupBy(nodes, groupOf)].sort(([a], [b]) => (a && b ? a.localeCompare(b, "en", { numeric: true }) : a ? -1 : 1));
	const choices = (
		<>
			<Select name="Group by" value={by} set={setBy} options={labels.map((label): [string, string] => [label, `By ${label}`])} />
			<Select name="Fill by" value={measure.key} set={setFill} options={offered.map(({ key, name }): [string, string] => [key, name])} />
		</>
	);
	return (
		<Card title="Map" actions={choices}>
			<div class={nodes.length > mostNamed ? "racks dense" : "racks"}>
				{groups.map(([group, members]) => (
					<section key={group}>
						<h3>
							{group || `No ${by}`} <span class="muted">{counted(members.length, "node")}</span>
						</h3>
						<div>
							{members.map((node) => (
								<Tile key={node.name} node={node} measure={measure} />
							))}
						</div>
					</section>
				))}
			</div>
			{isAdmin && groups.length === 1 && !groups[0]?.[0] && nodes.length > 1 && (
				<p class="muted">
					Say where a node stands with <code>hostler node set NAME --label {by}=VALUE</code>
				</p>
			)}
		</Card>
	);
}

function Tile({ node, measure }: { node: Node; measure: Measure }) {
	const share = Math.min(measure.of(node) || 0, 1);
	const tone: Tone = node.state !== "up" ? toneOf(node.state) : node.problems?.length || share > 0.9 ? "warn" : "busy";
	const says = node.state !== "up" ? node.state : node.problems?.length ? "has a problem" : percent(share);
	return (
		<Link to={nodePage(node.name)} class={`tile ${tone} ${node.state}`} title={`${node.name}: ${says}`}>
			<i style={{ width: `${100 * share}%` }} />
			<strong>{node.name}</strong> <span>{says}</span>
		</Link>
	);
}
