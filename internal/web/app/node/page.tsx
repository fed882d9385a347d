// One node.
import { api, every, type Schemas } from "../api";
import { useMay } from "../caller";
import { bytes, bytesOf, counted, number, sentence } from "../format";
import { useLive } from "../live";
import { href, Link, useWithin } from "../place";
import { Action } from "../ui/controls";
import { RecentEvents } from "../ui/events";
import { InstanceList } from "../ui/instances";
import { Card, Empty, Facts, Page, Prose } from "../ui/layout";
import { Ago, State } from "../ui/marks";
import { Operations } from "../ui/operations";
import { Plots } from "../ui/plots";

type Node = Schemas["Node"];

export function NodeActions({ node: { name, state, instances } }: { node: Node }) {
	const params = { path: { name } };
	return (
		<>
			{(state === "up" || state === "frozen") && (
				<Action
					name="Drain"
					needs="admin"
					asks={`Drain ${name}?`}
					destructive
					run={() => api.POST("/v1/nodes/{name}/drain", { params })}
					done={`${name} is draining.`}
				>
					<p>It has {counted(instances, "instance")}. Services move to other nodes, jobs may finish, and it takes no new work until it is resumed.</p>
				</Action>
			)}
			{(state === "draining" || state === "frozen") && (
				<Action name="Resume" needs="admin" run={() => api.POST("/v1/nodes/{name}/resume", { params })} done={`${name} takes work again.`} />
			)}
		</>
	);
}

export function NodePage({ name, node }: { name: string; node?: Node }) {
	const [within, isAdmin] = [useWithin(), useMay()("admin")];
	const silent = node?.state === "down" || node?.state === "suspect";
	return (
		<Page
			title={name}
			above={<Link to={href(["nodes"])}>Nodes</Link>}
			beside={node && <State is={node.state} />}
			actions={node && <NodeActions node={node} />}
		>
			{!node && <Empty>There is no such node. It may have been removed.</Empty>}
			{[...(silent ? ["It does not answer; check that `hostler up` runs there"] : []), ...(node?.problems ?? [])].map((problem) => (
				<p key={problem} class={node?.state === "down" ? "notice bad" : "notice warn"}>
					<Prose text={`${sentence(problem)}.`} />
				</p>
			))}
			{isAdmin && <Drain name={name} />}
			{node && <Description node={node} />}
			{node && isAdmin && <Plots subject="node" name={name} />}
			{node && <InstanceList within={within} node={name} />}
			{isAdmin && (
				<Card title="Recent events" flush>
					<RecentEvents about={`node:${name}`} limit={10} />
				</Card>
			)}
		</Page>
	);
}

function Drain({ name }: { name: string }) {
	const all = useLive(["operations"], [], () => every((after) => api.GET("/v1/operations", { params: { query: { within: "*", ended: 1, after } } })));
	const own = all.data?.filter(({ target, state }) => target === `node:${name}` && (state === "running" || state === "failed"));
	return own?.length ? (
		<Card flush>
			<Operations of={own} />
		</Card>
	) : null;
}

function Description({ node }: { node: Node }) {
	const sizes = (part: string, whole: string) => `${bytes(bytesOf(part))} of ${bytes(bytesOf(whole))}`;
	const devices = [...Map.groupBy(node.devices ?? [], (device) => device.model || device.kind)];
	return (
		<Card>
			<Facts
				of={{
					Role: node.role,
					Address: node.address,
					Partition: node.partition,
					"CPU reserved": `${number(node.cpu_reserved)} of ${counted(node.cpu, "core")}`,
					"Memory reserved": sizes(node.memory_reserved, node.memory),
					"Disk free": sizes(node.disk_free, node.disk),
					Devices: devices.map(([model, same]) => `${same.length} × ${model}`).join(", "),
					Labels: Object.entries(node.labels ?? {})
						.map((label) => label.join("="))
						.join(", "),
					"Next reboot": node.reboot && (
						<>
							{node.reboot.phase}, <Ago time={node.reboot.at} />
						</>
					),
					Architecture: node.architecture,
					Version: node.version,
				}}
			/>
		</Card>
	);
}
