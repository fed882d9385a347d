// What the pages of events and of the audit share: filters in the address, and pages that go back in time.
import "./events.css";
import { useEffect, useState } from "preact/hooks";
import { counted } from "../format";
import { href, Link, type Query, setQuery, usePlace } from "../place";
import { Search, Select } from "./controls";

export const pageSize = 100;

/** A filter in the address. Changing it leads back to the newest page. */
export function useFilter(name: string): [string, (value: string) => void] {
	return [usePlace().query.get(name) ?? "", (value) => setQuery({ [name]: value, before: undefined })];
}

export function useBefore(): number | undefined {
	return Number(usePlace().query.get("before")) || undefined;
}

/** It waits for a pause in the typing, because half a name would be refused. */
export function TextFilter(props: { name: string; parameter: string }) {
	const [value, set] = useFilter(props.parameter);
	const [typed, type] = useState<string>();
	useEffect(() => {
		if (typed === undefined) return;
		const timer = setTimeout(() => {
			set(typed.trim());
			type(undefined);
		}, 400);
		return () => clearTimeout(timer);
	}, [typed]);
	return <Search name={props.name} value={typed ?? value} set={type} />;
}

export function Toggle(props: { name: string; parameter: string; title?: string }) {
	const [value, set] = useFilter(props.parameter);
	return (
		<label title={props.title}>
			<input type="checkbox" checked={value === "true"} onChange={(event) => set(event.currentTarget.checked ? "true" : "")} />
			{props.name}
		</label>
	);
}

export function Period() {
	const [value, set] = useFilter("hours");
	const options: [string, string][] = [
		["", "Any time"],
		["1", "Last hour"],
		["24", "Last day"],
		["168", "Last week"],
	];
	return <Select name="Period" value={value} set={set} options={options} />;
}

/** The start of a Period, as the API's parameter since. */
export const sinceOf = (hours: string) =>
	Number(hours) > 0 ? new Date(Date.now() - Math.min(Number(hours), 1e5) * 3600_000).toISOString() : undefined;

/** The foot of a page that is listed newest first. */
export function Pages(props: { of: { items: { sequence: number }[] | null; next?: string; total: number }; one: string; many: string }) {
	const [{ path, query }, before] = [usePlace(), useBefore()];
	const to = (change: Query) => href(path, { ...Object.fromEntries(query), ...change });
	useEffect(() => {
		if (before) scrollTo(0, 0);
	}, [before]);
	if (!before && !props.of.next) return null;
	return (
		<nav class="events-pages" aria-label="Older and newer">
			<span class="muted">{counted(props.of.total, props.one, props.many) + (before ? " from here back" : "")}</span>
			{before && <Link to={to({ before: undefined })}>Newest</Link>}
			{props.of.next && <Link to={to({ before: String(props.of.items?.at(-1)?.sequence) })}>Older</Link>}
		</nav>
	);
}
