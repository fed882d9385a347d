// A session of the API: a WebSocket whose every message starts with its channel.
import { api, messageOf, Refusal, socket } from "../api";

const channel = { start: 0, input: 1, output: 2, errors: 3, resize: 4, end: 6, credit: 7 };
const [mostUnanswered, longestInput] = [32, 32 << 10];

export type Route = "exec" | "console" | "display";
export type Size = { rows: number; columns: number };
export type Start = { command?: string[]; env?: Record<string, string>; terminal?: Size };

/** A browser is not told why a WebSocket was refused, but a plain request to the same route is. */
async function refusalOf(id: string, route: Route): Promise<string> {
	return api.GET(`/v1/instances/{id}/${route}`, { params: { path: { id } } }).then(
		() => "",
		(error: unknown) => (error instanceof Refusal && !error.problem.detail ? "the connection has failed" : messageOf(error)),
	);
}

export class Session {
	private readonly socket: WebSocket;
	private readonly waiting: Uint8Array[] = [];
	private credit = 0;

	/** Ended is told why, unless the session is closed from here. */
	constructor(id: string, route: Route, start: Start, output: (bytes: Uint8Array) => void, ended: (why: string) => void) {
		this.socket = socket(`/v1/instances/${encodeURIComponent(id)}/${route}`);
		this.socket.onclose = async () => ended(await refusalOf(id, route));
		this.socket.onopen = () => {
			this.socket.onclose = () => ended("the connection was lost");
			this.send(channel.start, new TextEncoder().encode(JSON.stringify(start)));
			this.allow(mostUnanswered);
		};
		this.socket.onmessage = ({ data }: MessageEvent<ArrayBuffer>) => {
			const [kind, content] = [new Uint8Array(data)[0], new Uint8Array(data, 1)];
			if (kind === channel.output || kind === channel.errors) output(content);
			if (kind === channel.credit) this.allow(1);
			if (kind !== channel.end) return;
			const end = JSON.parse(new TextDecoder().decode(content)) as { code: number; error?: string };
			this.close();
			ended(end.error ?? (end.code ? `it has ended with code ${end.code}` : "it has ended"));
		};
	}

	write(bytes: Uint8Array) {
		for (let at = 0; at < bytes.length; at += longestInput) this.waiting.push(bytes.slice(at, at + longestInput));
		this.allow(0);
	}

	resize(size: Size) {
		this.send(channel.resize, new TextEncoder().encode(JSON.stringify(size)));
	}

	close() {
		this.socket.onclose = null;
		this.socket.close();
	}

	private allow(messages: number) {
		this.credit += messages;
		for (const input of this.waiting.splice(0, this.credit)) {
			this.credit--;
			this.send(channel.input, input);
		}
	}

	private send(kind: number, content: Uint8Array) {
		if (this.socket.readyState === WebSocket.OPEN) this.socket.send(Uint8Array.from([kind, ...content]));
	}
}
