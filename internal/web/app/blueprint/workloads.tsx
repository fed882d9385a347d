// A blueprint's services, jobs and pools.
import type { ComponentChildren } from "preact";
import { api, type Schemas } from "../api";
import { number } from "../format";
import { href, Link, poolPage } from "../place";
import { Action } from "../ui/controls";
import { Card, Empty } from "../ui/layout";
import { Ago, Badge, Meter, State } from "../ui/marks";
import { Table } from "../ui/table";

type Blueprint = Schemas["AppliedBlueprint"];

/** How many instances of its services and pools are ready, and how many should be. */
export function readiness({ services, pools }: Blueprint): [number, number] {
	const all = [...Object.values(services), ...Object.values(pools ?? {}).map(({ ready, target }) => ({ ready, count: target }))];
	return [all.reduce((sum, { ready, count }) => sum + Math.min(ready, count), 0), all.reduce((sum, { count }) => sum + count, 0)];
}

export function Health({ of }: { of: Blueprint }) {
	const [[ready, wanted], jobs] = [readiness(of), Object.values(of.jobs ?? {}).map((job) => job.state)];
	if (of.deleting) return <Badge tone="busy">being destroyed</Badge>;
	if (jobs.includes("failed")) return <Badge tone="bad">a job has failed</Badge>;
	if (ready < wanted) return <Badge tone="warn">{ready ? "partly ready" : "not ready"}</Badge>;
	if (jobs.includes("pending")) return <Badge tone="warn">a job waits</Badge>;
	return wanted ? <State is="ready" /> : <State is={jobs.find((state) => state !== "succeeded") ?? jobs[0] ?? "idle"} />;
}

export function Restart({ name, tenant, of }: { name: string; tenant: string; of: string }) {
	return (
		<Action
			name={name}
			needs="deployer"
			tenant={tenant}
			asks={`Restart ${of}?`}
			destructive
			run={() => api.POST("/v1/restart", { params: { query: { tenant } }, body: { ref: of } })}
			done={`${of} is restarting.`}
		>
			<p>Its instances are stopped and started again where they are, one of each service at a time.</p>
		</Action>
	);
}

function Scale({ tenant, of, count }: { tenant: string; of: string; count: number }) {
	return (
		<Action
			name="Scale"
			needs="deployer"
			tenant={tenant}
			asks={`Scale ${of}`}
			run={(fields) => api.POST("/v1/scale", { params: { query: { tenant } }, body: { ref: of, count: Number(fields.get("count")) } })}
			done={`${of} is being scaled.`}
		>
			<label>
				Instances <input name="count" type="number" min={0} max={100_000} defaultValue={count} required />
			</label>
			<p class="muted">With fewer, those with the highest numbers are removed.</p>
		</Action>
	);
}

type Row = { name: string; is: string; to: string; spec?: { image?: string; kind?: string }; done: number; wanted: number } & {
	note?: ComponentChildren;
	actions?: ComponentChildren;
};

function rowsOf({ name: blueprint, tenant, services, jobs, pools, spec }: Blueprint): Row[] {
	const instances = (name: string) => href(["blueprints", blueprint, "instances"], { tenant, match: `${blueprint}/${name}-` });
	const all: Row[] = [];
	for (const [name, { ready, count, address }] of Object.entries(services)) {
		const [service, ref] = [spec.services?.[name], `${blueprint}/${name}`];
		const actions = (
			<div class="actions">
				{service?.count !== "per-node" && !service?.autoscale && <Scale tenant={tenant} of={ref} count={count} />}
				<Restart name="Restart" tenant={tenant} of={ref} />
			</div>
		);
		all.push({ name, is: "service", to: instances(name), spec: service, done: ready, wanted: count, note: address, actions });
	}
	for (const [name, job] of Object.entries(jobs ?? {})) {
		const note = (
			<>
				<State is={job.state} /> {job.next && "next"} <Ago time={job.next} />
			</>
		);
		all.push({ name, is: "job", to: instances(name), spec: spec.jobs?.[name], done: job.succeeded, wanted: job.count, note });
	}
	for (const [name, pool] of Object.entries(pools ?? {})) {
		const note = `${number(pool.leased)} leased, ${number(pool.waiting)} waiting`;
		all.push({ name, is: "pool", to: poolPage(tenant, pool.name), spec: spec.pools?.[name], done: pool.ready, wanted: pool.target, note });
	}
	return all;
}

function Progress({ name, is, done, wanted }: Row) {
	return (
		<div class="progress">
			<Meter name={name} part={done} whole={wanted} tone={done >= wanted ? "good" : is === "job" ? "busy" : "warn"} />
			{number(done)} of {number(wanted)} {is === "job" ? "done" : "ready"}
		</div>
	);
}

export function Workloads({ blueprint }: { blueprint: Blueprint }) {
	return (
		<Card title="Workloads" flush>
			<Table
				rows={rowsOf(blueprint)}
				keyOf={(row) => row.name}
				empty={<Empty>It has no service, job or pool.</Empty>}
				columns={[
					{ name: "Name", cell: (row) => <Link to={row.to}>{row.name}</Link> },
					{ name: "Kind", is: "minor", cell: ({ is, spec }) => (spec?.kind && spec.kind !== "container" ? `${is}, ${spec.kind}` : is) },
					{ name: "Image", is: "wide minor", cell: (row) => row.spec?.image },
					{ name: "Instances", cell: (row) => <Progress {...row} /> },
					{ name: "Details", is: "minor", cell: (row) => <span class="muted">{row.note}</span> },
					{ name: "", cell: (row) => row.actions },
				]}
			/>
		</Card>
	);
}
