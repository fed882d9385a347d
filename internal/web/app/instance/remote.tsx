// The frame around a terminal or a screen.
import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { messageOf } from "../api";
import { sentence } from "../format";
import { Card, Prose } from "../ui/layout";

/** Draws into an element until the signal, and says when its session has ended. */
export type Connect = (element: HTMLElement, signal: AbortSignal, ended: (why: string) => void) => Promise<void>;

export function Remote(props: { title: string; hint: string; connect: Connect; actions?: ComponentChildren }) {
	const [[attempt, setAttempt], [why, setWhy]] = [useState(0), useState<string>()];
	const [element, connect] = [useRef<HTMLDivElement>(null), useRef(props.connect)];
	useEffect(() => {
		const leaving = new AbortController();
		const ended = (cause: string) => leaving.signal.aborted || setWhy(cause);
		if (element.current && attempt >= 0) connect.current(element.current, leaving.signal, ended).catch((error: unknown) => ended(messageOf(error)));
		return () => leaving.abort();
	}, [attempt]);
	const again = () => {
		setWhy(undefined);
		setAttempt(attempt + 1);
	};
	// Tab belongs to the other side, so the keyboard needs another way out.
	const leave = (event: KeyboardEvent) => {
		if (!event.ctrlKey || event.key !== "]") return;
		event.stopPropagation();
		document.querySelector<HTMLElement>(".tabs [aria-current]")?.focus();
	};
	const actions =
		why === undefined ? (
			<>
				<span class="muted">{props.hint} Ctrl-] gives the keyboard back.</span>
				{props.actions}
			</>
		) : (
			<>
				<span role="alert">
					<Prose text={`${sentence(why)}.`} />
				</span>
				<button type="button" class="primary" onClick={again}>
					Connect again
				</button>
			</>
		);
	return (
		<Card title={props.title} actions={actions} flush>
			<div class="remote" onKeyDownCapture={leave}>
				<div key={attempt} ref={element} />
			</div>
		</Card>
	);
}
