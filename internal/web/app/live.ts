// Keeps what is shown up to date: one stream says which topics have changed, and whoever shows one reads it again.
import { useEffect, useRef, useState } from "preact/hooks";
import { api, lines, Refusal, type Schemas } from "./api";
import { Cell } from "./cell";

/** What is costly to measure is read at "minute", and not at every "usage". */
export type Topic = Schemas["News"]["topics"][number] | "minute";

/** When the connection was lost, or undefined while it is there. */
export const lostAt = new Cell<Date | undefined>(undefined);

/** A browser has only six connections to a server, for all its tabs, so a page that cannot be seen holds no stream. */
export const visible = new Cell(!document.hidden);
document.addEventListener("visibilitychange", () => visible.set(!document.hidden));

const news = new Cell<Topic[] | "all">([]);

setInterval(() => visible.value && news.set(["minute"]), 60_000);

/** The server says something every five seconds. */
const longestSilence = 12_000;

export const pause = (ms: number) => new Promise((done) => setTimeout(done, ms));

async function listen(signal: AbortSignal) {
	const silence = new AbortController();
	let timer = setTimeout(() => silence.abort(), longestSilence);
	try {
		const answer = api.GET("/v1/news/stream", { parseAs: "stream", signal: AbortSignal.any([signal, silence.signal]) });
		await answer;
		lostAt.set(undefined);
		readAllAgain();
		for await (const batch of lines(answer)) {
			clearTimeout(timer);
			timer = setTimeout(() => silence.abort(), longestSilence);
			news.set(batch.filter((line) => line.startsWith("data: ")).flatMap((line) => (JSON.parse(line.slice(6)) as Schemas["News"]).topics));
		}
	} finally {
		clearTimeout(timer);
	}
}

function readAllAgain() {
	news.set("all");
	news.set([]);
}

/** Follows the news while the page can be seen. */
export function followNews(): () => void {
	let current = new AbortController();
	const restart = async () => {
		current.abort();
		current = new AbortController();
		for (const { signal } = current; !signal.aborted && visible.value; await pause(1000)) {
			// A stream that has ended is opened again. Only a failure is worth a notice.
			await listen(signal).catch((error: unknown) => {
				if (signal.aborted) return;
				lostAt.set(lostAt.value ?? new Date());
				if (error instanceof Refusal) readAllAgain(); // a server without a leader still answers reads
			});
		}
	};
	void restart();
	const stop = visible.follow(restart);
	return () => {
		stop();
		current.abort();
	};
}

/** Live has neither until the first answer. What was last read stays through a failure, unless the server has refused. */
export type Live<T> = { data?: T; error?: unknown };

/** Reads at once, and again when a topic has news. It starts afresh when one of inputs changes. */
export function useLive<T>(topics: Topic[], inputs: (string | number | boolean | undefined)[], read: () => Promise<T>): Live<T> {
	const identity = JSON.stringify([topics, inputs]);
	const [state, setState] = useState<Live<T> & { identity?: string }>({});
	const latest = useRef({ topics, read });
	latest.current = { topics, read };
	useEffect(() => {
		let [due, busy, over] = [false, false, false];
		const refresh = async () => {
			due = true;
			if (busy) return;
			for (busy = true; due && !over; ) {
				due = false;
				const began = performance.now();
				try {
					const data = await latest.current.read();
					if (!over) setState({ identity, data });
				} catch (error) {
					const refused = error instanceof Refusal && error.status < 500 && error.status !== 429;
					if (!over) setState((was) => ({ identity, error, data: refused || was.identity !== identity ? undefined : was.data }));
					due ||= !refused && !lostAt.value;
					await pause(1000);
				}
				await pause(Math.min(4 * (performance.now() - began), 5000)); // what is costly is read less often
			}
			busy = false;
		};
		void refresh();
		const stop = news.follow((changed) => {
			if (changed === "all" || changed.some((topic) => latest.current.topics.includes(topic))) void refresh();
		});
		return () => {
			over = true;
			stop();
		};
	}, [identity]);
	return state.identity === identity ? state : {};
}
