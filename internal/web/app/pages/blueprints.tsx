import { api, every, type Schemas } from "../api";
import { BlueprintPage } from "../blueprint/page";
import { Health, readiness } from "../blueprint/workloads";
import { counted } from "../format";
import { useLive } from "../live";
import { blueprintPage, Link, useParameter, useWithin } from "../place";
import { Search } from "../ui/controls";
import { Card, Empty, Loaded, Page } from "../ui/layout";
import { Ago } from "../ui/marks";
import { Table } from "../ui/table";

export function Blueprints({ path: [name, tab] }: { path: string[] }) {
	const [tenant] = useParameter("tenant");
	return name ? <BlueprintPage key={tenant} name={name} tenant={tenant || undefined} tab={tab ?? ""} /> : <List />;
}

function contents({ services, jobs, pools }: Schemas["AppliedBlueprint"]): string {
	return Object.entries({ service: services, job: jobs, pool: pools })
		.flatMap(([kind, workloads]) => (Object.keys(workloads ?? {}).length ? [counted(Object.keys(workloads ?? {}).length, kind)] : []))
		.join(", ");
}

function List() {
	const [within, [match, setMatch]] = [useWithin(), useParameter("match")];
	const blueprints = useLive(["blueprints", "instances", "nodes"], [within], () =>
		every((after) => api.GET("/v1/blueprints", { params: { query: { within, after, brief: true } } })),
	);
	return (
		<Page title="Blueprints" actions={<Search name="Name or tenant" value={match} set={setMatch} />}>
			<Card flush>
				<Loaded live={blueprints}>
					{(all) => (
						<Table
							rows={all.filter(({ tenant, name }) => `${tenant}:${name}`.includes(match.trim().toLowerCase()))}
							keyOf={({ tenant, name }) => `${tenant}:${name}`}
							empty={
								all.length ? (
									<Empty>There is no such blueprint.</Empty>
								) : (
									<Empty command="hostler apply -f shop.yaml">No blueprint has been applied.</Empty>
								)
							}
							columns={[
								{ name: "Name", cell: ({ tenant, name }) => <Link to={blueprintPage(tenant, name)}>{name}</Link> },
								{ name: "Tenant", cell: (blueprint) => blueprint.tenant },
								{ name: "State", cell: (blueprint) => <Health of={blueprint} /> },
								{ name: "Ready", is: "numeric minor", cell: (blueprint) => readiness(blueprint).join(" of ") },
								{ name: "Workloads", is: "minor", cell: contents },
								{ name: "Version", is: "numeric minor", cell: (blueprint) => blueprint.version },
								{ name: "Changed", is: "minor", cell: (blueprint) => <Ago time={blueprint.updated} /> },
							]}
						/>
					)}
				</Loaded>
			</Card>
		</Page>
	);
}
