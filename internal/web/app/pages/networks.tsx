// The networks, and the routes that lead into them.
import { api, every, type Schemas } from "../api";
import { counted, sentence } from "../format";
import { useLive } from "../live";
import { useWithin } from "../place";
import { Card, Empty, Loaded, Page, Prose } from "../ui/layout";
import { Ago, Badge } from "../ui/marks";
import { Table } from "../ui/table";
import { Users } from "../ui/users";

export function Networks() {
	const within = useWithin();
	const networks = useLive(["networks", "blueprints"], [within], () =>
		every((after) => api.GET("/v1/networks", { params: { query: { within, after } } })),
	);
	const routes = useLive(["blueprints", "instances", "usage"], [within], () =>
		every((after) => api.GET("/v1/routes", { params: { query: { within, after } } })),
	);
	return (
		<Page title="Networks">
			<Card flush>
				<Loaded live={networks}>
					{(all) => (
						<Table
							rows={all}
							keyOf={({ tenant, name }) => `${tenant}:${name}`}
							empty={<Empty command="hostler network create back --range 10.1.0.0/16">There is no network yet.</Empty>}
							columns={[
								{ name: "Name", cell: (network) => network.name },
								{ name: "Tenant", cell: (network) => network.tenant ?? <span class="muted">all</span> },
								{ name: "Range", cell: ({ range, floating }) => (floating ? `${range}, floating` : range) },
								{ name: "Used by", is: "wide minor", cell: (network) => <Users names={network.used_by} /> },
							]}
						/>
					)}
				</Loaded>
			</Card>
			<Card title="HTTP routes" flush>
				<Loaded live={routes}>{(all) => <Routes routes={all} />}</Loaded>
			</Card>
		</Page>
	);
}

function Routes({ routes }: { routes: Schemas["RouteStatus"][] }) {
	return (
		<Table
			rows={routes}
			keyOf={({ host, path }) => host + path}
			empty={<Empty command="routes: [{host: shop.example.com, port: 80}]">A service's routes bring it HTTP requests from every node.</Empty>}
			columns={[
				{ name: "Route", is: "wide", cell: ({ host, path }) => host + (path ?? "") },
				{ name: "Service", is: "minor", cell: ({ tenant, blueprint, workload }) => <Users names={[`${blueprint}/${workload}`]} tenant={tenant} /> },
				{ name: "Ready", cell: ({ ready }) => <Badge tone={ready ? "good" : "bad"}>{counted(ready, "instance")}</Badge> },
				{ name: "Certificate ends", is: "minor", cell: ({ expires }) => (expires ? <Ago time={expires} /> : <span class="muted">none</span>) },
				routes.some((route) => route.problem) && { name: "Problem", is: "wide", cell: (route) => <Prose text={sentence(route.problem ?? "")} /> },
			]}
		/>
	);
}
