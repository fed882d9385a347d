// What each tenant has of a partition, against what it is guaranteed, its fair share and its limit.
import "./tenants.css";
import { api, body, every, type Schemas } from "../api";
import { isWithin, useMay } from "../caller";
import { bytes, bytesOf, number, percent } from "../format";
import { useLive } from "../live";
import { href, Link, useParameter, useWithin } from "../place";
import { Search, Select } from "../ui/controls";
import { Card, Empty, Facts, Loaded, Page } from "../ui/layout";
import { Plots } from "../ui/plots";
import { Table } from "../ui/table";

type Amounts = Schemas["Quota"];
type Partition = Schemas["Partition"];

/** One tenant in one partition. Measured is of all partitions. */
type Row = { name: string; share: Schemas["Share"]; use?: Schemas["Use"]; measured?: Schemas["Consumer"] };

const resources = [
	{ name: "CPU", of: (amounts?: Amounts) => amounts?.cpu, spell: number },
	{ name: "Memory", of: (amounts?: Amounts) => (amounts?.memory === undefined ? undefined : bytesOf(amounts.memory)), spell: bytes },
	{ name: "Disk", of: (amounts?: Amounts) => (amounts?.disk === undefined ? undefined : bytesOf(amounts.disk)), spell: bytes },
	{ name: "GPUs", of: (amounts?: Amounts) => amounts?.gpu, spell: number },
];

type Resource = (typeof resources)[number];

const tenantPage = (name: string, partition: string) =>
	href(["tenants", ...name.split("/")], { partition: partition === "default" ? undefined : partition });

/** In the order of the tree: by plain text, eng-x would come between eng and eng/web. */
const treeKey = (row: Row) => row.name.replaceAll("/", " ");

async function readRows(within: string, partition: string) {
	const [tenants, partitions, usage] = await Promise.all([
		every((after) => api.GET("/v1/tenants", { params: { query: { after } } })),
		every((after) => api.GET("/v1/partitions", { params: { query: { after } } })),
		body(api.GET("/v1/usage", { params: { query: { within, subject: "tenant" } } })),
	]);
	const measured = new Map(usage?.map((consumer) => [consumer.name, consumer]));
	const rows = tenants
		.filter((tenant) => isWithin(tenant.name, within))
		.map(
			(tenant): Row => ({
				name: tenant.name,
				share: partition === "default" ? tenant : (tenant.partitions?.[partition] ?? {}),
				use: tenant.use?.find((use) => use.partition === partition),
				measured: measured.get(tenant.name),
			}),
		);
	return { partitions, rows: rows.sort((a, b) => (treeKey(a) < treeKey(b) ? -1 : 1)) };
}

export function Tenants({ path }: { path: string[] }) {
	const [name, chosen, may] = [path.join("/"), useWithin(), useMay()];
	const [[partition, setPartition], [match, setMatch]] = [useParameter("partition", "default"), useParameter("match")];
	const live = useLive(["tenants", "instances", "nodes", "usage"], [name || chosen, partition], () => readRows(name || chosen, partition));
	const partitions = live.data?.partitions ?? [];
	const choices = partitions.map((one): [string, string] => [one.name, `Partition ${one.name}`]);
	return (
		<Page
			title={name || "Tenants"}
			above={name && <Link to={href(["tenants"])}>Tenants</Link>}
			actions={
				<>
					{partitions.length > 1 && <Select name="Partition" value={partition} set={setPartition} options={choices} />}
					{!name && <Search name="Search tenants" value={match} set={setMatch} />}
				</>
			}
		>
			<Loaded live={live}>
				{({ rows }) => {
					const [whole, own] = [partitions.find((one) => one.name === partition), rows.find((row) => row.name === name)];
					if (!whole) return <Empty command="hostler partition ls">There is no such partition.</Empty>;
					if (name && !own) return <Empty command="hostler tenant ls">There is no such tenant, or you are not its viewer.</Empty>;
					return (
						<>
							{own && <Standing row={own} />}
							<Tree rows={rows.filter((row) => row.name.includes(match.toLowerCase()))} partition={whole} />
							{own && <Plots subject="tenant" name={name} />}
							{!name && rows.length === 1 && may("admin") && (
								<Empty command="hostler tenant create eng/web --reserve cpu=4">Give each team a tenant, with its own share of the hardware.</Empty>
							)}
						</>
					);
				}}
			</Loaded>
		</Page>
	);
}

function spellAmounts(amounts: Amounts | undefined, withZero = false) {
	const given = resources.filter((resource) => resource.of(amounts) || (withZero && resource.of(amounts) === 0));
	if (given.length === 0) return "none";
	return given.map((resource) => (
		<div key={resource.name}>
			{resource.name} <strong>{resource.spell(resource.of(amounts) ?? 0)}</strong>
		</div>
	));
}

function Standing({ row }: { row: Row }) {
	const { cpu_used: cpu, memory_used: memory } = row.measured ?? {};
	return (
		<Card>
			<Facts
				of={{
					Holds: spellAmounts(row.use?.used),
					"Really uses": cpu !== undefined && spellAmounts({ cpu, memory }, true),
					Reservation: spellAmounts(row.share.reserve),
					Limit: spellAmounts(row.share.limit, true),
					"Weight and rank": `${row.share.weight ?? 1} and ${row.share.rank ?? 100}`,
					"Its work": <Link to={href(["instances"], { within: row.name })}>Instances</Link>,
				}}
			/>
		</Card>
	);
}

function Tree({ rows, partition }: { rows: Row[]; partition: Partition }) {
	const names = new Set(rows.map((row) => row.name));
	const above = (name: string) => [...name.matchAll(/\//g)].map(({ index }) => name.slice(0, index)).filter((ancestor) => names.has(ancestor));
	const branch = ({ name }: Row) => {
		const shown = above(name);
		return (
			<span class={shown.length ? "branch" : undefined} style={{ marginLeft: `${Math.max(shown.length - 1, 0) * 1.1}rem` }}>
				<Link to={tenantPage(name, partition.name)} title={name}>
					{name.slice((shown.at(-1)?.length ?? -1) + 1)}
				</Link>
			</span>
		);
	};
	const matters = (resource: Resource, at: number) =>
		at < 2 || rows.some((row) => resource.of(row.use?.used) || resource.of(row.share.reserve) || resource.of(row.share.limit));
	const share = ({ use }: Row) => (
		<>
			{percent(use?.dominant ?? 0)} <span class="muted">/ {percent(use?.fair ?? 0)}</span>
		</>
	);
	return (
		<Card flush>
			<Table
				rows={rows}
				keyOf={(row) => row.name}
				columns={[
					{ name: "Tenant", cell: branch },
					...resources.filter(matters).map((resource, at) => ({
						name: resource.name,
						is: at > 0 ? ("minor" as const) : undefined,
						cell: (row: Row) => <Claim row={row} resource={resource} whole={resource.of(partition.capacity) ?? 0} />,
					})),
					{ name: "Use / share", is: "numeric", cell: share },
					{ name: "Running", is: "numeric minor", cell: (row) => number(row.use?.running ?? 0) },
					{
						name: "Pending",
						is: "numeric minor",
						cell: (row) => <span class={row.use?.pending ? "queued" : "muted"}>{number(row.use?.pending ?? 0)}</span>,
					},
				]}
				empty={<Empty>No tenant has that in its name.</Empty>}
			/>
			{rows.length > 0 && (
				<p class="claim-key muted">
					<span>
						<i class="held" /> Held by its instances
					</span>
					<span>
						<i class="guaranteed" /> Reservation
					</span>
					<span>
						<i class="fair" /> Fair share
					</span>
					<span>
						<i class="limit" /> Limit
					</span>
					<span>A whole bar is the partition. Each tenant includes those below it.</span>
				</p>
			)}
		</Card>
	);
}

function Claim({ row, resource, whole }: { row: Row; resource: Resource; whole: number }) {
	const [held, limit] = [resource.of(row.use?.used) ?? 0, resource.of(row.share.limit)];
	// What is reserved in proportion to another resource can be above the limit.
	const guaranteed = Math.min(resource.of(row.use?.reserved) ?? 0, limit ?? Infinity);
	const at = (amount: number) => `${whole > 0 ? 100 * Math.min(amount / whole, 1) : 0}%`;
	const bounds = [guaranteed > 0 && `reservation ${resource.spell(guaranteed)}`, limit !== undefined && `limit ${resource.spell(limit)}`];
	return (
		<div class="claim">
			<div aria-hidden="true">
				<i class="guaranteed" style={{ width: at(guaranteed) }} />
				<i class="held" style={{ width: at(held) }} />
				{row.use && <i class="fair" style={{ left: at(row.use.fair * whole) }} />}
				{limit !== undefined && <i class="limit" style={{ left: at(limit) }} />}
			</div>
			{resource.spell(held)}
			<span class="muted">{bounds.map((bound) => bound && ` · ${bound}`)}</span>
		</div>
	);
}
