// What pages are made of.
import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { messageOf } from "../api";
import { sentence } from "../format";
import type { Live } from "../live";
import { Link } from "../place";

type Children = { children?: ComponentChildren };

/** Above leads back up, beside follows the title, and actions go to the right. */
export function Page(props: { title: string; above?: ComponentChildren; beside?: ComponentChildren; actions?: ComponentChildren } & Children) {
	useEffect(() => {
		document.title = `${props.title} · Hostler`;
	}, [props.title]);
	return (
		<>
			<header class="page-head">
				{props.above && <div class="above">{props.above}</div>}
				<h1>{props.title}</h1>
				{props.beside}
				<div class="actions">{props.actions}</div>
			</header>
			{props.children}
		</>
	);
}

/** A card that is flush has no padding, for a table or a list. */
export function Card(props: { title?: string; actions?: ComponentChildren; flush?: boolean } & Children) {
	return (
		<section class="card" aria-label={props.title}>
			{(props.title || props.actions) && (
				<header>
					{props.title && <h2>{props.title}</h2>}
					<div class="actions">{props.actions}</div>
				</header>
			)}
			<div class={props.flush ? "flush" : "padded"}>{props.children}</div>
		</section>
	);
}

/** Says that there is nothing, and which command makes something. */
export function Empty(props: { command?: string } & Children) {
	return (
		<div class="empty">
			<p>{props.children}</p>
			{props.command && <code>{props.command}</code>}
		</div>
	);
}

/** Shows what has been read, or that it is on its way, or why it cannot be. */
export function Loaded<T>(props: { live: Live<T>; children: (data: T) => ComponentChildren }) {
	if (props.live.data !== undefined) return <>{props.children(props.live.data)}</>;
	if (props.live.error === undefined) return <div class="empty loading">Loading…</div>;
	return (
		<div class="empty" role="alert">
			<p>
				<Prose text={sentence(messageOf(props.live.error))} />
			</p>
		</div>
	);
}

/** One of the server's messages, in which commands stand between backticks. */
export function Prose(props: { text: string }) {
	return <>{props.text.split(/(`hostler [^`]*`)/).map((part, at) => (at % 2 ? <code key={part}>{part.slice(1, -1)}</code> : part))}</>;
}

/** Names with values. One without a value is left out. */
export function Facts(props: { of: Record<string, ComponentChildren> }) {
	return (
		<dl class="facts">
			{Object.entries(props.of)
				.filter(([, value]) => value || value === 0)
				.map(([name, value]) => (
					<div key={name}>
						<dt>{name}</dt>
						<dd>{value}</dd>
					</div>
				))}
		</dl>
	);
}

/** Each tab is a page with an address of its own. */
export function Tabs(props: { tabs: { name: string; to: string; current: boolean }[] }) {
	return (
		<nav class="tabs" aria-label="Views">
			{props.tabs.map((tab) => (
				<Link key={tab.name} to={tab.to} current={tab.current}>
					{tab.name}
				</Link>
			))}
		</nav>
	);
}

/** A figure that can be read from across the room. */
export function Stat(props: { name: string; value: string; note?: string; to?: string } & Children) {
	return (
		<div class="card stat">
			<h2>{props.to ? <Link to={props.to}>{props.name}</Link> : props.name}</h2>
			<p>
				<strong>{props.value}</strong> <span class="muted">{props.note}</span>
			</p>
			{props.children}
		</div>
	);
}
