import { useState } from "preact/hooks";
import { api, body, type Schemas } from "../api";
import { bytes, bytesOf, counted, number, sentence } from "../format";
import { useLive } from "../live";
import { instancePage, Link, nodePage, useParameter } from "../place";
import { Search, Select } from "./controls";
import { Card, Empty, Loaded, Prose } from "./layout";
import { Ago, InstanceState } from "./marks";
import { Table } from "./table";

type Instance = Schemas["Instance"];
type Choice = { within?: string; node?: string; tenant?: string; of?: string };

const states = ["troubled", "running", "pending", "starting", "stopping", "paused", "stopped", "succeeded", "failed", "lost"] as const;
const pageSize = 50;

/** Instances, with a search and pages: those of within's tenants, of a node, or of a blueprint or a workload of a tenant. */
export function InstanceList(props: Choice) {
	const [[match, setMatch], [named, setState]] = [useParameter("match"), useParameter("state")];
	const state = states.find((known) => known === named);
	const filters = (
		<>
			<Search name="Name, ID or node" value={match} set={setMatch} />
			<Select
				name="State"
				value={state ?? ""}
				set={setState}
				options={[["", "Any state"], ...states.map((name): [string, string] => [name, name === "troubled" ? "needs attention" : name])]}
			/>
		</>
	);
	return (
		<Card title={props.node ? "Instances" : undefined} actions={filters} flush>
			<Pages {...props} match={match.trim()} state={state} />
		</Card>
	);
}

/** Only one page is ever read, so the cost in the browser does not grow with the cluster. */
function Pages({ within, node, tenant, of, match, state }: Choice & { match: string; state?: (typeof states)[number] }) {
	const filter = JSON.stringify([within, node, tenant, of, match, state]);
	const [turned, turn] = useState({ filter, trail: [] as string[] });
	const trail = turned.filter === filter ? turned.trail : [];
	const query = { within, node, tenant, ref: of, match, state, after: trail.at(-1), limit: pageSize };
	const page = useLive(["instances", "nodes", "usage"], [filter, query.after], () => body(api.GET("/v1/instances", { params: { query } })));
	return (
		<Loaded live={page}>
			{({ items, total, next }) => (
				<>
					<Rows instances={items ?? []} showsNode={!node} filtered={Boolean(match || state || trail.length || node || of)} />
					{(next || trail.length > 0) && (
						<footer class="pager">
							<button type="button" disabled={trail.length === 0} onClick={() => turn({ filter, trail: trail.slice(0, -1) })}>
								Previous
							</button>
							<button type="button" disabled={!next} onClick={() => turn({ filter, trail: [...trail, next ?? ""] })}>
								Next
							</button>
							Page {number(trail.length + 1)} of {number(Math.max(Math.ceil(total / pageSize), trail.length + 1))} · {counted(total, "instance")}
						</footer>
					)}
				</>
			)}
		</Loaded>
	);
}

function Rows({ instances, showsNode, filtered }: { instances: Instance[]; showsNode: boolean; filtered: boolean }) {
	const measured = instances.some((instance) => instance.memory_used);
	return (
		<Table
			rows={instances}
			keyOf={(instance) => instance.id}
			empty={filtered ? <Empty>There is no such instance.</Empty> : <Empty command="hostler apply -f shop.yaml">Nothing runs yet.</Empty>}
			columns={[
				{ name: "Name", cell: (instance) => <Link to={instancePage(instance.id)}>{instance.name}</Link> },
				{ name: "State", cell: (instance) => <InstanceState of={instance} /> },
				instances.some((instance) => instance.tenant !== "default") && { name: "Tenant", is: "minor", cell: (instance) => instance.tenant },
				showsNode && { name: "Node", is: "minor", cell: ({ node }) => node && <Link to={nodePage(node)}>{node}</Link> },
				{ name: "Address", is: "minor", cell: (instance) => instance.address },
				measured && { name: "Cores", is: "numeric minor", cell: (instance) => instance.cpu_used?.toFixed(2) },
				measured && { name: "Memory", is: "numeric minor", cell: ({ memory_used: used }) => used && bytes(bytesOf(used)) },
				{ name: "Restarts", is: "numeric minor", cell: (instance) => instance.restarts },
				{ name: "Started", is: "minor", cell: (instance) => <Ago time={instance.started} /> },
				instances.some((instance) => instance.reason) && {
					name: "Reason",
					is: "wide minor",
					cell: (instance) => (
						<span class="muted">
							<Prose text={sentence(instance.reason)} />
						</span>
					),
				},
			]}
		/>
	);
}
