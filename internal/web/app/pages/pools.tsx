// Warm pools: how they stand, how well they serve, and their leases.
import "./pools.css";
import { api, every, type Schemas } from "../api";
import { useMay } from "../caller";
import { number, percent, sentence } from "../format";
import { useLive } from "../live";
import { blueprintPage, href, instancePage, Link, poolPage, useParameter, useWithin } from "../place";
import { Action, Search, Select } from "../ui/controls";
import { RecentEvents } from "../ui/events";
import { InstanceList } from "../ui/instances";
import { Card, Empty, Loaded, Page, Prose, Stat } from "../ui/layout";
import { Ago, Badge, Meter, State } from "../ui/marks";
import { Plots, waited } from "../ui/plots";
import { Table } from "../ui/table";

type Pool = Schemas["PoolStatus"];
type Lease = Schemas["Lease"];

function usePools(within: string) {
	return useLive(["blueprints", "instances", "leases", "usage"], [within], () =>
		every((after) => api.GET("/v1/pools", { params: { query: { within, after } } })),
	);
}

const granted = ({ waits }: Pool) => (waits ? waits.hits + waits.misses : 0);
const asked = (pool: Pool) => granted(pool) + (pool.waits?.abandoned ?? 0);
const hitRate = (pool: Pool) => (asked(pool) ? percent((pool.waits?.hits ?? 0) / asked(pool)) : "–");
const wait = (pool: Pool, rank: "p50" | "p90" | "p99") => (granted(pool) ? waited(pool.waits?.[rank] ?? 0) : "–");

function PoolState({ of }: { of: Pool }) {
	if (of.waiting > 0) return <Badge tone="warn">in demand</Badge>;
	if (of.ready >= of.target) return <Badge tone="good">ready</Badge>;
	if (of.leased >= of.max) return <Badge tone="warn">at its max</Badge>;
	return of.reason ? <Badge tone="bad">held up</Badge> : <Badge tone="busy">filling</Badge>;
}

export function Pools({ path }: { path: string[] }) {
	return path.length ? <OnePool key={path.join("/")} name={path.join("/")} /> : <AllPools />;
}

function AllPools() {
	const within = useWithin();
	const [pools, [match, setMatch]] = [usePools(within), useParameter("match")];
	return (
		<Page title="Pools" actions={<Search name="Search pools" value={match} set={setMatch} />}>
			<Card flush>
				<Loaded live={pools}>
					{(all) => (
						<Table
							rows={all.filter((pool) => `${pool.tenant}:${pool.name}`.includes(match.toLowerCase()))}
							keyOf={(pool) => `${pool.tenant}:${pool.name}`}
							columns={[
								{ name: "Pool", cell: (pool) => <Link to={poolPage(pool.tenant, pool.name)}>{pool.name}</Link> },
								{ name: "Tenant", is: "minor", cell: (pool) => pool.tenant },
								{ name: "State", cell: (pool) => <PoolState of={pool} /> },
								{ name: "Ready", is: "numeric", cell: (pool) => `${number(pool.ready)} of ${number(pool.target)}` },
								{ name: "Starting", is: "numeric minor", cell: (pool) => number(pool.starting) },
								{ name: "Leased", is: "numeric minor", cell: (pool) => `${number(pool.leased)} of ${number(pool.max)}` },
								{ name: "Waiting", is: "numeric minor", cell: (pool) => number(pool.waiting) },
								{ name: "Hit rate, 1 h", is: "numeric minor", cell: hitRate },
								{ name: "Median wait", is: "numeric minor", cell: (pool) => wait(pool, "p50") },
								{ name: "90th percentile", is: "numeric minor", cell: (pool) => wait(pool, "p90") },
							]}
							empty={
								all.length ? (
									<Empty>No pool has that in its name.</Empty>
								) : (
									<Empty command="pools: {linux: {image: builder, ready: 4}}">
										A pool keeps instances warm for CI jobs and sandboxes. Declare one in a blueprint:
									</Empty>
								)
							}
						/>
					)}
				</Loaded>
			</Card>
			{Boolean(pools.data?.length) && <Leases within={within} />}
		</Page>
	);
}

function OnePool({ name }: { name: string }) {
	const [[tenant], may, pools] = [useParameter("tenant"), useMay(), usePools("*")];
	const pool = pools.data?.find((other) => other.name === name && (!tenant || other.tenant === tenant));
	const [blueprint = "", views] = [name.split("/")[0], pool && may("viewer", pool.tenant)];
	return (
		<Page
			title={name}
			above={
				<>
					<Link to={href(["pools"])}>Pools</Link> {pool && `· ${pool.tenant}`}
				</>
			}
			beside={pool && <PoolState of={pool} />}
			actions={pool && views && <Link to={blueprintPage(pool.tenant, blueprint)}>Its blueprint</Link>}
		>
			<Loaded live={pools}>
				{() =>
					pool ? (
						<>
							{pool.reason && (
								<p class="notice warn">
									<Prose text={sentence(pool.reason).replace(/^./, (first) => first.toUpperCase())} />.
								</p>
							)}
							<Figures pool={pool} />
							<Plots subject="pool" name={name} tenant={pool.tenant} />
							<Leases within="*" pool={pool} />
							{views && (
								<>
									<InstanceList tenant={pool.tenant} of={name} />
									<Card title="Recent events" flush>
										<RecentEvents tenant={pool.tenant} about={name} limit={8} />
									</Card>
								</>
							)}
						</>
					) : (
						<Empty command="hostler pool ls">There is no such pool, or it is not shared with you.</Empty>
					)
				}
			</Loaded>
		</Page>
	);
}

function Figures({ pool }: { pool: Pool }) {
	return (
		<div class="stats pool">
			<Stat name="Ready" value={number(pool.ready)} note={`of ${number(pool.target)}, ${number(pool.starting)} starting`}>
				<Meter name="Ready" part={pool.ready} whole={pool.target} tone="good" />
			</Stat>
			<Stat name="Leased" value={number(pool.leased)} note={`of ${number(pool.max)}, ${number(pool.waiting)} waiting`}>
				<Meter name="Leased" part={pool.leased} whole={pool.max} />
			</Stat>
			<Stat name="Hit rate, last hour" value={hitRate(pool)} note={`${number(pool.waits?.hits ?? 0)} of ${number(asked(pool))} at once`}>
				<Meter name="Hit rate" part={pool.waits?.hits ?? 0} whole={asked(pool)} tone="good" />
			</Stat>
			<Stat name="Wait, last hour" value={wait(pool, "p50")} note="median">
				<span class="muted">
					90th {wait(pool, "p90")} · 99th {wait(pool, "p99")}
				</span>
			</Stat>
		</div>
	);
}

const isOpen = (lease: Lease) => !lease.ended;

function Leases({ within, pool }: { within: string; pool?: Pool }) {
	const [[shown, show], may] = [useParameter("leases", "open"), useMay()];
	const query = { within, ended: shown === "all", pool: pool && `${pool.tenant}:${pool.name}` };
	const leases = useLive(["leases", "usage"], [within, shown, query.pool], () =>
		every((after) => api.GET("/v1/leases", { params: { query: { ...query, after } } })),
	);
	const choices: [string, string][] = [
		["open", "Open"],
		["all", "With those that have ended"],
	];
	const release = (lease: Lease) =>
		isOpen(lease) && (
			<Action
				name="Release"
				needs="leaser"
				tenant={lease.tenant}
				asks={`Release ${lease.id}?`}
				destructive
				done={`${lease.id} is released.`}
				run={() => api.DELETE("/v1/leases/{id}", { params: { path: { id: lease.id } } })}
			>
				<p>{lease.state === "waiting" ? "It leaves the queue." : "Its instances are destroyed, with all that is in them."}</p>
			</Action>
		);
	return (
		<Card title="Leases" actions={<Select name="Leases to show" value={shown} set={show} options={choices} />} flush>
			<Loaded live={leases}>
				{(all) => (
					<Table
						rows={all.toReversed()}
						keyOf={(lease) => lease.id}
						columns={[
							{ name: "Lease", is: "minor", cell: (lease) => <code>{lease.id}</code> },
							{ name: "State", cell: (lease) => <State is={lease.state} /> },
							{ name: "Instances", is: "wide", cell: (lease) => <Holdings of={lease} /> },
							{ name: "Taken by", is: "minor", cell: (lease) => <span title={`Charged to ${lease.tenant}`}>{lease.by}</span> },
							{ name: "Asked", is: "minor", cell: (lease) => <Ago time={lease.created} /> },
							{ name: "Ends", is: "minor", cell: (lease) => <Ago time={lease.ended ?? lease.expires} /> },
							may("leaser") && { name: "", is: "numeric", cell: release },
						]}
						empty={<Empty command={`hostler lease ${pool?.name ?? "BLUEPRINT/POOL"}`}>You can see no lease here. This takes one:</Empty>}
					/>
				)}
			</Loaded>
		</Card>
	);
}

function Holdings({ of }: { of: Lease }) {
	const instances = of.instances ?? [];
	return (
		<>
			{instances.slice(0, 4).map((leased) => (
				<span key={leased.id}>{isOpen(of) ? <Link to={instancePage(leased.id)}>{leased.name}</Link> : leased.name} </span>
			))}
			{instances.length > 4 && `and ${number(instances.length - 4)} more `}
			<span class="muted">
				{of.place && `Number ${of.place} in the queue: `}
				<Prose text={of.reason} />
			</span>
		</>
	);
}
