// A blueprint's versions, and what each has changed.
import { api, every, type Schemas } from "../api";
import { sentence } from "../format";
import { useLive } from "../live";
import { Action } from "../ui/controls";
import { Card, Loaded, Prose } from "../ui/layout";
import { Ago, Badge, type Tone } from "../ui/marks";

type Blueprint = Schemas["AppliedBlueprint"];
type Revision = Schemas["Revision"];

const tones: Record<Revision["outcome"], Tone> = { good: "good", rolling: "busy", canary: "busy", failed: "bad", superseded: "plain" };
const verbs: Record<Schemas["Change"]["action"], string> = {
	create: "added",
	update: "updated",
	replace: "replaced",
	reboot: "rebooted",
	delete: "removed",
};

/** Without a version, it goes to the last good one. */
export function RollBack({ blueprint: { name, tenant }, to }: { blueprint: Blueprint; to?: number }) {
	return (
		<Action
			name={to ? `Roll back to ${to}` : "Roll back"}
			needs="deployer"
			tenant={tenant}
			asks={`Roll ${name} back to ${to ? `version ${to}` : "its last good version"}?`}
			destructive
			run={() => api.POST("/v1/blueprints/{name}/rollback", { params: { path: { name }, query: { tenant } }, body: { to } })}
			done={`${name} is rolling back.`}
		>
			<p>That becomes its next version, and the instances that differ are replaced. Data in volumes stays as it is.</p>
		</Action>
	);
}

export function History({ blueprint }: { blueprint: Blueprint }) {
	const { name, tenant } = blueprint;
	const history = useLive(["blueprints", "operations"], [name, tenant], () =>
		every((after) => api.GET("/v1/blueprints/{name}/history", { params: { path: { name }, query: { tenant, after } } })),
	);
	return (
		<Card flush>
			<Loaded live={history}>
				{(revisions) => (
					<ul class="list">
						{revisions.toReversed().map((revision) => (
							<Version key={revision.version} blueprint={blueprint} revision={revision} />
						))}
					</ul>
				)}
			</Loaded>
		</Card>
	);
}

function Version({ blueprint, revision }: { blueprint: Blueprint; revision: Revision }) {
	return (
		<li>
			<div class="line">
				<strong>Version {revision.version}</strong>
				<Badge tone={tones[revision.outcome]}>{revision.outcome}</Badge>
				<span class="muted">
					<Ago time={revision.time} /> {revision.restores && ` · back to version ${revision.restores}`}
				</span>
				<span class="end">
					{revision.version === blueprint.version ? <span class="muted">current</span> : <RollBack blueprint={blueprint} to={revision.version} />}
				</span>
			</div>
			{revision.error && (
				<p class="notice bad">
					<Prose text={sentence(revision.error)} />
				</p>
			)}
			{revision.changes?.map((change) => (
				<div key={change.workload} class="change">
					<span>
						{change.workload ?? "blueprint"} <span class="muted">{verbs[change.action]}</span>
					</span>
					<div class="diff">
						{change.details?.map((detail) => (
							<Difference key={detail} detail={detail} action={change.action} />
						))}
					</div>
				</div>
			))}
		</li>
	);
}

/** A detail is like `count: 2 -> 3`, `env.A: added` or `no longer allow …`. One that cannot be told apart is shown as it is. */
function Difference({ detail, action }: { detail: string; action: Schemas["Change"]["action"] }) {
	const [, key, values = ""] = /^(\S+): (.*)$/s.exec(detail) ?? [];
	const [before, after, more] = values.split(" -> ");
	if (after !== undefined && more === undefined) {
		return (
			<>
				{before !== "(none)" && <del>{`${key}: ${before}`}</del>}
				{after !== "(none)" && <ins>{`${key}: ${after}`}</ins>}
			</>
		);
	}
	if (action === "delete" || values === "removed" || detail.startsWith("no longer ")) return <del>{detail.replace(/^no longer /, "")}</del>;
	return action === "create" || values === "added" || !key ? <ins>{detail}</ins> : <span>{detail}</span>;
}
