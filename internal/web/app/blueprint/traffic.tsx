// Who may talk to whom, and who has tried without a rule.
import { useEffect, useState } from "preact/hooks";
import { api, body, type Schemas } from "../api";
import { counted, number } from "../format";
import { useLive } from "../live";
import { Card, Empty, Loaded } from "../ui/layout";
import { State } from "../ui/marks";
import { Table } from "../ui/table";
import { type Arrow, type Drawing, layOut } from "./drawing";

type Blueprint = Schemas["AppliedBlueprint"];
type Graph = Schemas["Graph"];
type Drop = Schemas["Drop"];

/** Past these a drawing cannot be read, and the table stands alone. */
const [mostBoxes, mostArrows, mostRefusedArrows] = [60, 120, 8];

function covers(ports: string, port: string): boolean {
	const [[range = "", protocol], [wanted, wantedProtocol]] = [ports.split("/"), port.split("/")];
	const [first = 0, last = first] = range.split("-").map(Number);
	return ports === "all" || (protocol === wantedProtocol && first <= Number(wanted) && Number(wanted) <= last);
}

/** A drop is remembered for an hour, in which a rule may have been added. */
function isAllowedNow(graph: Graph, drop: Drop): boolean {
	return Boolean(
		graph.edges?.some(({ from, to, ports }) => from === drop.from && to === drop.to && ports?.some((range) => covers(range, drop.port))),
	);
}

/** One arrow for all the ports between two ends. */
function joined(flows: { from: string; to: string; ports: string[] | null }[], refused: boolean): Arrow[] {
	return [...Map.groupBy(flows, ({ from, to }) => JSON.stringify([from, to])).values()].flatMap((same) =>
		same.slice(0, 1).map(({ from, to }) => ({ from, to, refused, ports: [...new Set(same.flatMap((flow) => flow.ports ?? []))].sort() })),
	);
}

function arrowsOf(graph: Graph, drops: Drop[]): Arrow[] {
	const refused = joined(
		drops.map((drop) => ({ ...drop, ports: [drop.port] })),
		true,
	).slice(0, mostRefusedArrows);
	// By name, so that the drawing stays as it is while the counts change.
	return [...joined(graph.edges ?? [], false), ...refused.sort((a, b) => `${a.from} ${a.to}`.localeCompare(`${b.from} ${b.to}`))];
}

export function Traffic({ blueprint }: { blueprint: Blueprint }) {
	const { name, tenant } = blueprint;
	const graph = useLive(["blueprints"], [name, tenant], () => body(api.GET("/v1/graph", { params: { query: { tenant, blueprint: name } } })));
	const drops = useLive(["usage"], [name, tenant], () =>
		body(api.GET("/v1/blueprints/{name}/drops", { params: { path: { name }, query: { tenant } } })),
	);
	return (
		<Card title="Traffic" actions={<span class="muted">All that has no rule is dropped.</span>} flush>
			<Loaded live={graph}>
				{(rules) => <Flows blueprint={blueprint} graph={rules} drops={(drops.data ?? []).filter((drop) => !isAllowedNow(rules, drop))} />}
			</Loaded>
		</Card>
	);
}

function Flows({ blueprint, graph, drops }: { blueprint: Blueprint; graph: Graph; drops: Drop[] }) {
	const short = (name: string) => (name.startsWith(`${blueprint.name}/`) ? name.slice(blueprint.name.length + 1) : name);
	const arrows = arrowsOf(graph, drops).map((arrow) => ({ ...arrow, from: short(arrow.from), to: short(arrow.to) }));
	const own = (graph.nodes ?? []).filter((node) => node.blueprint === blueprint.name).map((node) => short(node.name));
	if (arrows.length === 0) return <Empty command="allow: [{from: web, to: db, ports: [5432]}]">It has no rules, so nothing goes in or out.</Empty>;
	const drawable = (graph.nodes?.length ?? 0) <= mostBoxes && arrows.length <= mostArrows;
	return (
		<>
			{drawable && <Picture blueprint={blueprint} own={own} arrows={arrows} />}
			<Table
				rows={drops}
				keyOf={({ from, to, port }) => `${from} ${to} ${port}`}
				empty={null}
				columns={[
					{ name: "In the last hour", cell: () => <State is="refused" /> },
					{ name: "From", cell: (drop) => short(drop.from) },
					{ name: "To", cell: (drop) => short(drop.to) },
					{ name: "Port", cell: (drop) => drop.port },
					{ name: "Packets", is: "numeric minor", cell: (drop) => number(drop.packets) },
				]}
			/>
			<details open={!drawable}>
				<summary>{counted(graph.edges?.length ?? 0, "allowed connection")}</summary>
				<Table
					rows={graph.edges ?? []}
					keyOf={({ from, to, by }) => `${from} ${to} ${by}`}
					empty={null}
					columns={[
						{ name: "From", cell: (edge) => short(edge.from) },
						{ name: "To", cell: (edge) => short(edge.to) },
						{ name: "Ports", is: "wide", cell: (edge) => edge.ports?.join(", ") },
						{ name: "By", is: "minor", cell: (edge) => edge.by ?? "a rule" },
					]}
				/>
			</details>
		</>
	);
}

function Picture({ blueprint, own, arrows }: { blueprint: Blueprint; own: string[]; arrows: Arrow[] }) {
	const [drawing, setDrawing] = useState<Drawing>();
	const wanted = JSON.stringify([own, arrows]);
	useEffect(() => {
		let current = true; // an earlier layout may end later
		void layOut(...(JSON.parse(wanted) as [string[], Arrow[]])).then((made) => current && setDrawing(made));
		return () => {
			current = false;
		};
	}, [wanted]);
	if (!drawing) return null;
	const look = (name: string) => {
		const service = Object.hasOwn(blueprint.services, name) ? blueprint.services[name] : undefined;
		return !own.includes(name) ? "foreign" : !service ? "plain" : service.ready < service.count ? "warn" : "good";
	};
	return (
		<div class="drawing">
			<svg
				viewBox={`0 0 ${drawing.width} ${drawing.height}`}
				style={{ maxWidth: `${drawing.width}px`, minWidth: `${0.65 * drawing.width}px` }}
				role="img"
				aria-label="The connections, which the tables below list"
			>
				{["allowed", "refused"].map((kind) => (
					<marker key={kind} id={kind} class={kind} viewBox="0 0 8 8" refX="7" refY="4" markerWidth="6" markerHeight="6" orient="auto">
						<path d="M0 0L8 4L0 8z" />
					</marker>
				))}
				{drawing.lines.map(({ path, label, x, y, refused }) => (
					<g key={path} class={refused ? "arrow refused" : "arrow allowed"}>
						<path d={path} marker-end={refused ? "url(#refused)" : "url(#allowed)"} />
						<text x={x} y={y}>
							{label}
						</text>
					</g>
				))}
				{drawing.boxes.map(({ key, name, x, y, width, height }) => (
					<g key={key} class={`box ${look(name)}`} transform={`translate(${x} ${y})`}>
						<rect x={-width / 2} y={-height / 2} width={width} height={height} rx={own.includes(name) ? 8 : height / 2} />
						<text>{name}</text>
					</g>
				))}
			</svg>
		</div>
	);
}
