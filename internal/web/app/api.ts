// The public API, typed by its OpenAPI document.
import createClient from "openapi-fetch";
import type { components, paths } from "../schema";
import { Cell } from "./cell";

export type Schemas = components["schemas"];

/** A Refusal is an answer that is a problem. */
export class Refusal extends Error {
	constructor(
		readonly status: number,
		readonly problem: Partial<Schemas["Problem"]>,
	) {
		super([problem.detail ?? `the server answered ${status}`, ...(problem.errors ?? []).map((fault) => fault.message)].join("; "));
	}
}

const keyName = "hostler-key";

/** The half of the browser's secret that is not in the cookie. It is null when signed out. */
export const key = new Cell(localStorage.getItem(keyName));

/** Why the answers are from a server without a leader, if they are. */
export const stale = new Cell("");

export function keepKey(value: string | null) {
	if (value) localStorage.setItem(keyName, value);
	else localStorage.removeItem(keyName);
	key.set(value);
}

addEventListener("storage", () => key.set(localStorage.getItem(keyName)));

export const api = createClient<paths>();

api.use({
	onRequest({ request }) {
		request.headers.set("Hostler-Key", key.value ?? "");
	},
	async onResponse({ request, response }) {
		if (response.ok) {
			stale.set(response.headers.get("Hostler-Stale") ?? "");
			return;
		}
		if (response.status === 401 && request.headers.get("Hostler-Key") === key.value && !request.url.endsWith("/v1/browser")) keepKey(null);
		throw new Refusal(response.status, await response.json().catch(() => ({})));
	},
});

/** The body of an answer. A problem is thrown as a Refusal. */
export async function body<T>(answer: Promise<{ data?: T }>): Promise<T> {
	return (await answer).data as T;
}

/** Every item of a list that has pages. */
export async function every<T>(page: (after: string | undefined) => Promise<{ data?: { items: T[] | null; next?: string } }>): Promise<T[]> {
	const items: T[] = [];
	let after: string | undefined;
	do {
		const part = await body(page(after));
		items.push(...(part.items ?? []));
		after = part.next;
	} while (after);
	return items;
}

/** The lines of a stream, in the batches in which they arrive. Ask for it with parseAs: "stream". */
export async function* lines(answer: Promise<{ response: Response }>): AsyncGenerator<string[]> {
	const reader = (await answer).response.body?.pipeThrough(new TextDecoderStream()).getReader();
	for (let rest = ""; reader; ) {
		const { done, value } = await reader.read();
		if (done) return;
		const batch = (rest + value).split("\n");
		rest = batch.pop() ?? "";
		yield batch;
	}
}

/** Opens a session's WebSocket, which can carry no header. */
export function socket(path: string): WebSocket {
	const opened = new WebSocket(`wss://${location.host}${path}?browser_key=${encodeURIComponent(key.value ?? "")}`);
	opened.binaryType = "arraybuffer";
	return opened;
}

export function messageOf(error: unknown): string {
	return error instanceof TypeError ? "the server cannot be reached" : error instanceof Error ? error.message : String(error);
}
