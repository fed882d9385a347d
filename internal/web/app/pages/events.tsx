// What has happened, newest first.
import { api, body } from "../api";
import { useLive } from "../live";
import { useWithin } from "../place";
import { Pages, Period, pageSize, sinceOf, TextFilter, Toggle, useBefore, useFilter } from "../ui/chronicle";
import { Select } from "../ui/controls";
import { EventList } from "../ui/events";
import { Card, Empty, Loaded, Page } from "../ui/layout";

const severities: ["" | "warning" | "error", string][] = [
	["", "Any severity"],
	["warning", "Warnings and errors"],
	["error", "Errors"],
];

export function Events(_: { path: string[] }) {
	const [within, before, [about], [code], [hours], [echoes]] = [
		useWithin(),
		useBefore(),
		useFilter("about"),
		useFilter("code"),
		useFilter("hours"),
		useFilter("echoes"),
	];
	const [chosen, choose] = useFilter("severity");
	const severity = severities.find(([value]) => value === chosen)?.[0] || undefined;
	const events = useLive(["events"], [within, before, about, code, hours, echoes, severity], () => {
		const filter = { ref: about, code: code ? [code.replaceAll(" ", "")] : undefined, severity, since: sinceOf(hours), echoes: echoes === "true" };
		return body(api.GET("/v1/events", { params: { query: { ...filter, within, before, newest: true, limit: pageSize } } }));
	});
	return (
		<Page title="Events">
			<search class="events-filters">
				<TextFilter name="Object, like shop/web or node:n1" parameter="about" />
				<TextFilter name="Code, like node.*" parameter="code" />
				<Select name="Severity" value={severity ?? ""} set={choose} options={severities} />
				<Period />
				<Toggle name="Echoes" parameter="echoes" title="Also show what is routine or follows from another event" />
			</search>
			<Card flush>
				<Loaded live={events}>
					{(page) => (
						<>
							{page.items?.length ? (
								<EventList of={page.items} tenants />
							) : (
								<Empty>{about || code || hours || severity || before ? "No event that is kept matches." : "Nothing has happened lately."}</Empty>
							)}
							<Pages of={page} one="event" many="events" />
						</>
					)}
				</Loaded>
			</Card>
		</Page>
	);
}
