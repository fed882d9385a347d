// One instance: what it is, what has happened to it, and ways into it.
import "./instance.css";
import { api, body, Refusal, type Schemas } from "../api";
import { useMay } from "../caller";
import { bytes, bytesOf, counted, sentence } from "../format";
import { useLive } from "../live";
import { blueprintPage, href, Link, nodePage } from "../place";
import { Action } from "../ui/controls";
import { RecentEvents } from "../ui/events";
import { Card, Empty, Facts, Loaded, Page, Prose, Tabs } from "../ui/layout";
import { Ago, InstanceState } from "../ui/marks";
import { Plots } from "../ui/plots";
import { Logs } from "./logs";
import { Screen } from "./screen";
import { Terminal } from "./terminal";

type Instance = Schemas["Instance"];

export function InstancePage({ id, tab }: { id: string; tab: string }) {
	const live = useLive(["instances", "nodes", "usage"], [id], () => body(api.GET("/v1/instances/{id}", { params: { path: { id } } })));
	if (live.data) return <Present instance={live.data} tab={tab} />;
	if (!(live.error instanceof Refusal && live.error.status === 404)) return <Loaded live={live}>{() => null}</Loaded>;
	return (
		<Page title={id} above={<Link to={href(["instances"])}>Instances</Link>}>
			<p class="notice plain">There is no such instance now. It may have been replaced or removed.</p>
			{tab === "logs" && <Logs instance={{ id, state: "failed", restarts: 0 }} />}
			<Card title="Timeline" flush>
				<RecentEvents within="*" about={id} limit={50} />
			</Card>
		</Page>
	);
}

function Present({ instance, tab }: { instance: Instance; tab: string }) {
	const { id, tenant, blueprint } = instance;
	const may = useMay();
	const enters = (instance.lease ? may("leaser") : may("deployer", tenant)) && instance.state !== "pending";
	const views = [
		{ name: "Overview", part: "", view: <Standing instance={instance} /> },
		{ name: "Logs", part: "logs", view: <Logs instance={instance} /> },
		enters && { name: "Terminal", part: "terminal", view: <Terminal key="exec" id={id} route="exec" /> },
		enters && instance.kind === "vm" && { name: "Serial console", part: "console", view: <Terminal key="console" id={id} route="console" /> },
		enters && instance.kind === "vm" && { name: "Screen", part: "screen", view: <Screen id={id} /> },
	].filter((view) => view !== false);
	return (
		<Page
			title={instance.name}
			above={
				may("viewer", tenant) ? (
					<>
						<Link to={href(["instances"])}>Instances</Link> / {tenant} / <Link to={blueprintPage(tenant, blueprint)}>{blueprint}</Link>
					</>
				) : (
					<Link to={href(["pools"])}>Pools</Link>
				)
			}
			beside={<InstanceState of={instance} />}
			actions={!instance.lease && instance.node && <Actions instance={instance} />}
		>
			<Tabs tabs={views.map(({ name, part }) => ({ name, to: href(["instances", id, part].filter(Boolean)), current: part === tab }))} />
			{views.find(({ part }) => part === tab)?.view ?? <Empty>This instance has no such view, or your role does not allow it.</Empty>}
		</Page>
	);
}

function Actions({ instance: { id, tenant, name, kind, state } }: { instance: Instance }) {
	const power = (action: Schemas["PowerRequest"]["action"]) => () =>
		api.POST("/v1/instances/{id}/power", { params: { path: { id }, query: { tenant } }, body: { action } });
	const common = { needs: "deployer", tenant } as const;
	if (state === "stopped") return <Action {...common} name="Start" run={power("start")} done={`${name} is starting.`} />;
	if (state === "paused") return <Action {...common} name="Resume" run={power("resume")} done={`${name} goes on.`} />;
	return (
		<>
			<Action
				{...common}
				name="Restart"
				asks={`Restart ${name}?`}
				destructive
				run={() => api.POST("/v1/restart", { params: { query: { tenant } }, body: { ref: id } })}
				done={`${name} is restarting.`}
			>
				<p>It is stopped and started again where it is.</p>
			</Action>
			{kind === "vm" && (
				<Action {...common} name="Stop" asks={`Stop ${name}?`} destructive run={power("stop")} done={`${name} is stopping.`}>
					<p>The guest is asked to power off, and stays off until it is started.</p>
				</Action>
			)}
		</>
	);
}

function Standing({ instance }: { instance: Instance }) {
	const { id, tenant, spec, last_exit: exit } = instance;
	const views = useMay()("viewer"); // a leaser has no events
	const ending = exit && (exit.out_of_memory ? "out of memory" : exit.signal || `code ${exit.code}`);
	return (
		<>
			{!instance.ready && instance.state !== "succeeded" && <Why instance={instance} />}
			<Card>
				<Facts
					of={{
						Kind: instance.emulated ? "vm, emulated" : instance.kind,
						Image: instance.image && <span title={instance.digest}>{instance.image}</span>,
						Node: instance.node && <Link to={nodePage(instance.node)}>{instance.node}</Link>,
						"Moving to": instance.moving_to,
						Address: instance.interfaces?.map((face) => face.address).join(", ") || instance.address,
						"Floating address": instance.floating,
						Published: instance.ports?.map(({ port, to, protocol }) => `${port} → ${to ?? port}${protocol === "udp" ? "/udp" : ""}`).join(", "),
						Reserved: [spec?.cpu && counted(spec.cpu, "core"), spec?.memory && bytes(bytesOf(spec.memory))].filter(Boolean).join(", "),
						Devices: instance.devices?.map((device) => device.name).join(", "),
						Lease: instance.lease,
						Started: instance.started && <Ago time={instance.started} />,
						Restarts: instance.restarts,
						"Last exit": exit && (
							<>
								{ending}, <Ago time={exit.time} />
							</>
						),
						ID: <code>{id}</code>,
					}}
				/>
			</Card>
			{instance.node && <Plots subject="instance" name={id} tenant={tenant} />}
			{views && (
				<Card title="Timeline" flush>
					<RecentEvents tenant={tenant} about={id} limit={50} />
				</Card>
			)}
		</>
	);
}

function Why({ instance: { id, tenant, reason, state } }: { instance: Instance }) {
	const why = useLive(["instances", "usage"], [id], () => body(api.GET("/v1/why", { params: { query: { tenant, ref: id } } })));
	if (!reason) return null;
	return (
		<div class={`notice why ${state === "failed" || state === "lost" ? "bad" : "warn"}`}>
			<strong>
				<Prose text={sentence(reason)} />
			</strong>
			<ul>
				{why.data?.details?.map((detail) => (
					<li key={detail}>
						<Prose text={sentence(detail)} />
					</li>
				))}
			</ul>
		</div>
	);
}
