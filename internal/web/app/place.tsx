// The address says all that a page shows, so that it can be shared and reloaded.
import type { ComponentChildren } from "preact";
import { Cell, useCell } from "./cell";

const base = "/ui/";
const address = new Cell(location.href);

addEventListener("popstate", () => address.set(location.href));

export type Query = Record<string, string | undefined>;

function decode(part: string): string {
	try {
		return decodeURIComponent(part);
	} catch {
		return part;
	}
}

/** The parts of the path after /ui/, and the parameters. */
export function usePlace(): { path: string[]; query: URLSearchParams } {
	const url = new URL(useCell(address));
	return { path: url.pathname.slice(base.length).split("/").filter(Boolean).map(decode), query: url.searchParams };
}

/** The address of a page. The choice of tenants goes along. */
export function href(path: string[], query: Query = {}): string {
	const all = { within: new URL(address.value).searchParams.get("within") ?? undefined, ...query };
	const search = new URLSearchParams(Object.entries(all).filter((entry): entry is [string, string] => Boolean(entry[1])));
	return base + path.map(encodeURIComponent).join("/") + (search.size ? `?${search}` : "");
}

export function go(to: string) {
	history.pushState(null, "", to);
	address.set(location.href);
}

/** Sets parameters of the present page. */
export function setQuery(query: Query) {
	const url = new URL(location.href);
	url.hash = "";
	for (const [name, value] of Object.entries(query)) {
		if (value) url.searchParams.set(name, value);
		else url.searchParams.delete(name);
	}
	history.replaceState(null, "", url);
	address.set(location.href);
}

/** State that is kept in a parameter. */
export function useParameter(name: string, usual = ""): [string, (value: string) => void] {
	return [usePlace().query.get(name) ?? usual, (value) => setQuery({ [name]: value === usual ? undefined : value })];
}

/** The tenants that lists are to cover, as the API's parameter within. */
export function useWithin(): string {
	return useParameter("within", "*")[0];
}

/** Lets a plain click on a link change the page in place. */
export function follow(event: MouseEvent, to: string) {
	if (event.button !== 0 || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
	event.preventDefault();
	go(to);
}

export function Link(props: { to: string; current?: boolean; class?: string; title?: string; children: ComponentChildren }) {
	return (
		<a
			href={props.to}
			class={props.class}
			title={props.title}
			aria-current={props.current ? "page" : undefined}
			onClick={(event) => follow(event, props.to)}
		>
			{props.children}
		</a>
	);
}

export const nodePage = (name: string) => href(["nodes", name]);
export const instancePage = (id: string) => href(["instances", id]);
export const blueprintPage = (tenant: string, name: string) => href(["blueprints", name], { tenant });
/** A pool's name is like ci/linux. */
export const poolPage = (tenant: string, name: string) => href(["pools", ...name.split("/")], { tenant });
