// An instance's output, followed and searched.
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { api, lines, messageOf, Refusal, type Schemas } from "../api";
import { useCell } from "../cell";
import { counted, number, sentence } from "../format";
import { pause, visible } from "../live";
import { useParameter } from "../place";
import { Search } from "../ui/controls";
import { Card, Empty, Prose } from "../ui/layout";

type Line = Schemas["LogLine"] & { serial: number };
type Source = Pick<Schemas["Instance"], "id" | "state" | "restarts">;
type Log = { lines?: Line[]; problem?: string };

/** The last mostKept lines are searched, and the last mostDrawn of those found are drawn. */
const [mostKept, mostDrawn, longestLine] = [10_000, 500, 4000];

const escapeCharacter = String.fromCharCode(27);
const colours = new RegExp(`${escapeCharacter}\\[[\\d;]*m`, "g");

/** Leaves out colours, and shows other control characters, which could otherwise hide or reorder text. */
function plain(text: string): string {
	return text
		.replace(colours, "")
		.replace(/\r$/, "")
		.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (sign) =>
			sign === "\t" ? sign : sign < " " ? String.fromCharCode(0x2400 + sign.charCodeAt(0)) : "\ufffd",
		);
}

/** Adds a piece to the lines. A partial line is continued by the next piece of its stream. */
function append(all: Line[], piece: Schemas["LogLine"]) {
	const last = all.at(-1);
	const continues = last?.partial && last.stream === piece.stream;
	const text = (continues ? last.text : "") + plain(piece.text);
	const line = { ...piece, text: text.length > longestLine ? `${text.slice(0, longestLine)}…` : text, serial: (last?.serial ?? 0) + 1 };
	all[all.length - (continues ? 1 : 0)] = line;
}

async function read(id: string, previous: boolean, signal: AbortSignal, show: (log: Log) => void) {
	const answer = api.GET("/v1/instances/{id}/logs", {
		params: { path: { id }, query: { tail: mostKept, follow: !previous, previous } },
		parseAs: "stream",
		signal,
	});
	await answer;
	let all: Line[] = [];
	let due = false;
	const draw = () => {
		if (due) return;
		due = true;
		setTimeout(() => {
			due = false;
			if (!signal.aborted) show({ lines: all });
		}, 150);
	};
	draw();
	for await (const batch of lines(answer)) {
		all = all.slice(-mostKept);
		for (const line of batch) append(all, JSON.parse(line) as Schemas["LogLine"]);
		draw();
	}
}

/** It reads from the start again when the stream has broken, or the instance has come to another stage. */
function useLog(id: string, previous: boolean, stage: string): Log {
	const [[log, setLog], seen] = [useState<Log>({}), useCell(visible)];
	useEffect(() => {
		const reading = new AbortController();
		void (async () => {
			for (let again = seen && stage !== "pending"; again && !reading.signal.aborted; await pause(2000)) {
				again = await read(id, previous, reading.signal, setLog).then(
					() => false,
					(error: unknown) => {
						if (!reading.signal.aborted) setLog((was) => ({ ...was, problem: sentence(messageOf(error)) }));
						return !(error instanceof Refusal && error.status < 500 && error.status !== 429);
					},
				);
			}
		})();
		return () => reading.abort();
	}, [id, previous, seen, stage]);
	return log;
}

export function Logs({ instance }: { instance: Source }) {
	const [[search, setSearch], [previous, setPrevious]] = [useParameter("search"), useParameter("previous")];
	const actions = (
		<>
			<label>
				<input type="checkbox" checked={Boolean(previous)} onChange={(event) => setPrevious(event.currentTarget.checked ? "1" : "")} /> Previous run
			</label>
			<Search name="Search the log" value={search} set={setSearch} />
		</>
	);
	return (
		<Card title="Logs" actions={actions} flush>
			<Output key={previous} instance={instance} previous={Boolean(previous)} search={search} />
		</Card>
	);
}

function Output({ instance, previous, search }: { instance: Source; previous: boolean; search: string }) {
	const stage = ["pending", "succeeded", "failed"].includes(instance.state) ? instance.state : previous ? String(instance.restarts) : "";
	const log = useLog(instance.id, previous, stage);
	const box = useRef<HTMLElement>(null);
	// While the reader has scrolled up, what is drawn stands still.
	const [held, hold] = useState<Line[]>();
	const [all, wanted] = [held ?? log.lines ?? [], search.toLowerCase()];
	const found = wanted ? all.filter((line) => line.text.toLowerCase().includes(wanted)) : all;
	useLayoutEffect(() => {
		if (!held) box.current?.scrollTo(0, box.current.scrollHeight);
	});
	if (instance.state === "pending") return <Empty>It has not started yet.</Empty>;
	if (!log.lines?.length) {
		return <Empty>{log.problem ? <Prose text={log.problem} /> : log.lines ? "It has written nothing." : "Loading…"}</Empty>;
	}
	const scrolled = ({ scrollHeight, scrollTop, clientHeight }: HTMLElement) => hold(scrollHeight - scrollTop - clientHeight > 30 ? all : undefined);
	return (
		<>
			{/* biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard must reach it */}
			<section class="log" aria-label="Log lines" tabIndex={0} ref={box} onScroll={(event) => scrolled(event.currentTarget)}>
				{found.slice(-mostDrawn).map((line) => (
					<div key={line.serial} class={line.stream}>
						<time dateTime={line.time} title={line.time}>
							{new Date(line.time).toTimeString().slice(0, 8)}
						</time>
						<span>
							<Marked text={line.text} wanted={wanted} />
						</span>
					</div>
				))}
			</section>
			<footer class="pager">
				{held && (
					<button type="button" onClick={() => hold(undefined)}>
						Follow
					</button>
				)}
				{wanted ? `${number(found.length)} of the last ${counted(all.length, "line")} match` : counted(all.length, "line")}
				{found.length > mostDrawn && `; the last ${mostDrawn} are shown`}
				{log.problem && <span role="alert">{log.problem}</span>}
			</footer>
		</>
	);
}

function Marked({ text, wanted }: { text: string; wanted: string }) {
	const at = wanted ? text.toLowerCase().indexOf(wanted) : -1;
	if (at < 0) return <>{text}</>;
	return (
		<>
			{text.slice(0, at)}
			<mark>{text.slice(at, at + wanted.length)}</mark>
			{text.slice(at + wanted.length)}
		</>
	);
}
