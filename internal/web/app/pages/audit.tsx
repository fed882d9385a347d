// Who has changed, entered or been refused what, newest first.
import { api, body, type Schemas } from "../api";
import { counted } from "../format";
import { useLive } from "../live";
import { useWithin } from "../place";
import { Pages, Period, pageSize, sinceOf, TextFilter, Toggle, useBefore, useFilter } from "../ui/chronicle";
import { Card, Empty, Loaded, Page } from "../ui/layout";
import { Ago, State } from "../ui/marks";

type Entry = Schemas["AuditEntry"];

const outcomeOf = (entry: Entry) => (entry.refused ? "refused" : entry.status === 0 ? "unanswered" : entry.status >= 400 ? "failed" : "done");

function Entries(props: { of: Entry[] }) {
	return (
		<div class="events-card">
			<ul class="list events">
				{props.of.map((entry) => (
					<li key={entry.sequence}>
						<State is={outcomeOf(entry)} />
						<div class="told">
							<p>
								<strong>{entry.action}</strong> {entry.object} <span class="muted">by</span> {entry.who || "somebody without a valid credential"}
							</p>
							<p class="muted">
								{entry.detail} {entry.repeats ? `(and ${counted(entry.repeats, "further refusal")})` : ""}
							</p>
						</div>
						<span class="aside">
							{entry.tenant && <span title="Tenant">{entry.tenant}</span>}
							<code title="The address that it came from">{entry.from}</code>
							<Ago time={entry.time} />
						</span>
					</li>
				))}
			</ul>
		</div>
	);
}

export function Audit(_: { path: string[] }) {
	const [within, before, [who], [action], [object], [hours], [refused]] = [
		useWithin(),
		useBefore(),
		useFilter("who"),
		useFilter("action"),
		useFilter("object"),
		useFilter("hours"),
		useFilter("refused"),
	];
	const entries = useLive(["audit"], [within, before, who, action, object, hours, refused], () => {
		const filter = { who, action, object, since: sinceOf(hours), refused: refused === "true" };
		return body(api.GET("/v1/audit", { params: { query: { ...filter, within, before, newest: true, limit: pageSize } } }));
	});
	const empty =
		who || action || object || hours || refused || before ? "No entry that is kept matches." : "Changes, sessions and refusals are recorded here.";
	return (
		<Page title="Audit">
			<search class="events-filters">
				<TextFilter name="Who, like user:alice" parameter="who" />
				<TextFilter name="Action, like exec" parameter="action" />
				<TextFilter name="Object, like shop" parameter="object" />
				<Period />
				<Toggle name="Only refusals" parameter="refused" />
			</search>
			<Card flush>
				<Loaded live={entries}>
					{(page) => (
						<>
							{page.items?.length ? <Entries of={page.items} /> : <Empty>{empty}</Empty>}
							<Pages of={page} one="entry" many="entries" />
						</>
					)}
				</Loaded>
			</Card>
		</Page>
	);
}
