// Small signs of state.
import type { ComponentChildren } from "preact";
import type { Schemas } from "../api";
import { Cell, useCell } from "../cell";
import { percent, span } from "../format";

export type Tone = "good" | "busy" | "warn" | "bad" | "plain";

const tones: Record<string, Tone> = {
	...Object.fromEntries(["up", "running", "succeeded", "active", "done", "ready"].map((state) => [state, "good"])),
	...Object.fromEntries(["starting", "stopping", "draining", "held", "creating", "moving", "importing"].map((state) => [state, "busy"])),
	...Object.fromEntries(["pending", "waiting", "suspect", "frozen", "paused", "warning", "not ready"].map((state) => [state, "warn"])),
	...Object.fromEntries(["failed", "lost", "down", "error", "refused", "unreachable"].map((state) => [state, "bad"])),
};

export const toneOf = (state: string): Tone => tones[state] ?? "plain";

export function Badge(props: { tone: Tone; children: ComponentChildren }) {
	return <span class={`badge ${props.tone}`}>{props.children}</span>;
}

/** The state of a node, an instance, a lease or an event. */
export function State(props: { is: string }) {
	return <Badge tone={toneOf(props.is)}>{props.is}</Badge>;
}

export function InstanceState(props: { of: Schemas["Instance"] }) {
	return <State is={props.of.state === "running" && !props.of.ready ? "not ready" : props.of.state} />;
}

/** A bar that is filled by part of whole. It turns to a warning when nearly full, unless it has a tone. */
export function Meter(props: { name: string; part: number; whole: number; tone?: Tone }) {
	const share = props.whole > 0 ? Math.min(props.part / props.whole, 1) : 0;
	return (
		<span class={`meter ${props.tone ?? (share > 0.9 ? "warn" : "busy")}`} role="img" aria-label={`${props.name}: ${percent(share)}`}>
			<span style={{ width: `${100 * share}%` }} />
		</span>
	);
}

const clock = new Cell(0);
setInterval(() => clock.set(Date.now()), 5000);

/** A time as its distance from now. */
export function Ago(props: { time: string | undefined }) {
	useCell(clock);
	if (!props.time) return null;
	const seconds = (Date.now() - Date.parse(props.time)) / 1000;
	return (
		<time dateTime={props.time} title={new Date(props.time).toLocaleString()}>
			{Math.abs(seconds) < 5 ? "just now" : seconds > 0 ? `${span(seconds)} ago` : `in ${span(-seconds)}`}
		</time>
	);
}
