// One blueprint: how it stands, who may talk to whom, and what has changed.
import "./blueprint.css";
import { api, body, every, type Schemas } from "../api";
import { useLive } from "../live";
import { href, Link } from "../place";
import { Action } from "../ui/controls";
import { RecentEvents } from "../ui/events";
import { InstanceList } from "../ui/instances";
import { Card, Empty, Loaded, Page, Tabs } from "../ui/layout";
import { Operations } from "../ui/operations";
import { History, RollBack } from "./history";
import { Traffic } from "./traffic";
import { Health, Restart, Workloads } from "./workloads";

type Blueprint = Schemas["AppliedBlueprint"];

export function BlueprintPage({ name, tenant, tab }: { name: string; tenant?: string; tab: string }) {
	const live = useLive(["blueprints", "instances", "nodes"], [name, tenant], () =>
		body(api.GET("/v1/blueprints/{name}", { params: { path: { name }, query: { tenant } } })),
	);
	const above = <Link to={href(["blueprints"])}>Blueprints</Link>;
	if (!live.data) {
		return (
			<Page title={name} above={above}>
				<Loaded live={live}>{() => null}</Loaded>
			</Page>
		);
	}
	const blueprint = live.data;
	const views = [
		{ name: "Overview", part: "", view: <Standing blueprint={blueprint} /> },
		{ name: "Instances", part: "instances", view: <InstanceList tenant={blueprint.tenant} of={name} /> },
		{ name: "History", part: "history", view: <History blueprint={blueprint} /> },
	];
	return (
		<Page
			title={name}
			above={
				<>
					{above} / {blueprint.tenant}
				</>
			}
			beside={
				<>
					<Health of={blueprint} /> <span class="muted">version {blueprint.version}</span>
				</>
			}
			actions={
				<>
					{Object.keys(blueprint.services).length > 0 && <Restart name="Restart all" tenant={blueprint.tenant} of={name} />}
					{blueprint.version > 1 && <RollBack blueprint={blueprint} />}
				</>
			}
		>
			<Tabs
				tabs={views.map((view) => ({
					name: view.name,
					to: href(["blueprints", name, view.part].filter(Boolean), { tenant }),
					current: view.part === tab,
				}))}
			/>
			{views.find(({ part }) => part === tab)?.view ?? <Empty>There is no such view.</Empty>}
		</Page>
	);
}

function Standing({ blueprint }: { blueprint: Blueprint }) {
	const { name, tenant } = blueprint;
	return (
		<>
			<Rollout blueprint={blueprint} />
			<Workloads blueprint={blueprint} />
			<Traffic blueprint={blueprint} />
			<Card title="Recent events" flush>
				<RecentEvents tenant={tenant} about={name} limit={10} />
			</Card>
		</>
	);
}

/** The changes in progress, or else the last one. A rollback comes with the failure that has led to it. */
function Rollout({ blueprint: { name, tenant } }: { blueprint: Blueprint }) {
	const operations = useLive(["operations"], [name, tenant], () =>
		every((after) => api.GET("/v1/operations", { params: { query: { tenant, blueprint: name, ended: 2, after } } })),
	).data?.toReversed();
	const history = useLive(["blueprints", "operations"], [name, tenant], () =>
		body(api.GET("/v1/blueprints/{name}/history", { params: { path: { name }, query: { tenant } } })),
	).data?.items;
	if (!operations?.length) return null;
	const running = operations.filter((operation) => operation.state === "running");
	const [last, before] = operations;
	const undone = last?.kind === "rollback" && before?.state === "failed" ? [before] : [];
	const promote = history?.at(-1)?.outcome === "canary" && (
		<>
			<span class="muted">The canaries are up, and the rest wait.</span>
			<Action
				name="Promote"
				needs="deployer"
				tenant={tenant}
				asks={`Replace the other instances of ${name}?`}
				run={() => api.POST("/v1/promote", { params: { query: { tenant } }, body: { ref: name } })}
				done="The rollout goes on."
			/>
		</>
	);
	return (
		<Card title={running.length ? "In progress" : "Last change"} actions={promote} flush>
			<Operations of={[...(running.length ? running : operations.slice(0, 1)), ...undone]} />
		</Card>
	);
}
