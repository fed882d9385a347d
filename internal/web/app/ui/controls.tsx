// What the viewer can press and type in.
import type { ComponentChildren } from "preact";
import { useId, useRef, useState } from "preact/hooks";
import { messageOf } from "../api";
import { type Role, useMay } from "../caller";
import { Cell, useCell } from "../cell";
import { sentence } from "../format";
import { Prose } from "./layout";

type Notice = { text: string; failed: boolean };

const notice = new Cell<Notice | undefined>(undefined);

function announce(text: string, failed: boolean) {
	const mine = { text, failed };
	notice.set(mine);
	if (!failed) setTimeout(() => notice.value === mine && notice.set(undefined), 5000);
}

export function Toast() {
	const shown = useCell(notice);
	return (
		<div class="toast" role="status">
			{shown && (
				<div class={shown.failed ? "bad" : "good"}>
					<span>
						<Prose text={shown.text} />
					</span>
					<button type="button" onClick={() => notice.set(undefined)}>
						Dismiss
					</button>
				</div>
			)}
		</div>
	);
}

type ActionProps<T> = {
	name: string;
	/** It is offered only to one who has this role on the tenant. */
	needs: Role;
	tenant?: string;
	/** With a question it asks first, and children say what will happen or hold fields. */
	asks?: string;
	destructive?: boolean;
	children?: ComponentChildren;
	/** It is given the fields by their names. */
	run: (fields: FormData) => Promise<T>;
	done: string;
};

/** A button that changes the cluster. */
export function Action<T>(props: ActionProps<T>) {
	const [may, dialog, heading] = [useMay(), useRef<HTMLDialogElement>(null), useId()];
	const [state, setState] = useState<{ open?: boolean; busy?: boolean; error?: string }>({});
	if (!may(props.needs, props.tenant)) return null;
	const run = async (fields: FormData) => {
		setState({ open: state.open, busy: true });
		try {
			await props.run(fields);
			dialog.current?.close();
			setState({});
			announce(props.done, false);
		} catch (error) {
			setState({ open: state.open, error: sentence(messageOf(error)) });
			if (!dialog.current?.open) announce(sentence(messageOf(error)), true);
		}
	};
	const submit = (event: SubmitEvent) => {
		event.preventDefault();
		void run(new FormData(event.target as HTMLFormElement));
	};
	return (
		<>
			{/* A closing dialog gives the focus back to its button only if that is enabled. */}
			<button type="button" disabled={state.busy && !state.open} onClick={() => (props.asks ? setState({ open: true }) : run(new FormData()))}>
				{props.name}
			</button>
			{state.open && (
				<dialog
					aria-labelledby={heading}
					onClose={() => setState({})}
					ref={(element) => {
						if (element && element !== dialog.current) queueMicrotask(() => element.showModal());
						if (element) dialog.current = element;
					}}
				>
					<form onSubmit={submit}>
						<h2 id={heading}>{props.asks}</h2>
						{props.children}
						{state.error && (
							<p class="notice bad" role="alert">
								<Prose text={state.error} />
							</p>
						)}
						<footer>
							<button type="button" onClick={() => dialog.current?.close()}>
								Cancel
							</button>
							<button type="submit" class={props.destructive ? "danger" : "primary"} disabled={state.busy}>
								{props.name}
							</button>
						</footer>
					</form>
				</dialog>
			)}
		</>
	);
}

/** The key / leads to the first one of a page. */
export function Search(props: { name: string; value: string; set: (value: string) => void }) {
	return (
		<input
			type="search"
			aria-label={props.name}
			placeholder={props.name}
			value={props.value}
			onInput={(event) => props.set(event.currentTarget.value)}
		/>
	);
}

/** Options are pairs of a value and its name. */
export function Select(props: { name: string; value: string; set: (value: string) => void; options: [string, string][] }) {
	return (
		<select aria-label={props.name} value={props.value} onChange={(event) => props.set(event.currentTarget.value)}>
			{props.options.map(([value, name]) => (
				<option key={value} value={value}>
					{name}
				</option>
			))}
		</select>
	);
}
