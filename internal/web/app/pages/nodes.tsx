// The machines, as a map and as a list.
import "../node/node.css";
import type { Schemas } from "../api";
import { useMay } from "../caller";
import { bytes, bytesOf, number } from "../format";
import { useNodes } from "../node/list";
import { NodeActions, NodePage } from "../node/page";
import { RackMap } from "../node/racks";
import { Link, nodePage, useParameter } from "../place";
import { Search } from "../ui/controls";
import { Card, Empty, Loaded, Page } from "../ui/layout";
import { Meter, State } from "../ui/marks";
import { Table } from "../ui/table";

type Node = Schemas["Node"];

export function Nodes({ path: [name] }: { path: string[] }) {
	const [[match, setMatch], may] = [useParameter("match"), useMay()];
	const nodes = useNodes();
	if (name) return <Loaded live={nodes}>{(all) => <NodePage name={name} node={all.find((node) => node.name === name)} />}</Loaded>;
	const words = (node: Node) =>
		[node.name, node.state, node.partition, ...Object.entries(node.labels ?? {}).map((label) => label.join("="))].join(" ");
	return (
		<Page title="Nodes" actions={<Search name="Name, state or label" value={match} set={setMatch} />}>
			<Loaded live={nodes}>
				{(all) => {
					const found = all.filter((node) => words(node).toLowerCase().includes(match.trim().toLowerCase()));
					return (
						<>
							{found.length > 0 && <RackMap nodes={found} />}
							<List nodes={found} />
							{all.length === 1 && may("admin") && <Empty command="hostler node token">Another machine joins with a token from this command.</Empty>}
						</>
					);
				}}
			</Loaded>
		</Page>
	);
}

function Reserved({ name, part, whole, spell }: { name: string; part: number; whole: number; spell: (value: number) => string }) {
	return (
		<div class="progress">
			<Meter name={name} part={part} whole={whole} />
			{spell(part)} of {spell(whole)}
		</div>
	);
}

function List({ nodes }: { nodes: Node[] }) {
	return (
		<Card flush>
			<Table
				rows={nodes}
				keyOf={(node) => node.name}
				empty={<Empty>There is no such node.</Empty>}
				columns={[
					{ name: "Name", cell: (node) => <Link to={nodePage(node.name)}>{node.name}</Link> },
					{ name: "State", cell: (node) => <State is={node.state} /> },
					{ name: "Role", is: "minor", cell: (node) => node.role },
					{ name: "Instances", is: "numeric minor", cell: (node) => number(node.instances) },
					{ name: "Cores reserved", is: "minor", cell: (node) => <Reserved name="CPU" part={node.cpu_reserved} whole={node.cpu} spell={number} /> },
					{
						name: "Memory reserved",
						is: "minor",
						cell: (node) => <Reserved name="Memory" part={bytesOf(node.memory_reserved)} whole={bytesOf(node.memory)} spell={bytes} />,
					},
					{
						name: "",
						cell: (node) => (
							<div class="actions">
								<NodeActions node={node} />
							</div>
						),
					},
				]}
			/>
		</Card>
	);
}
