// A shell in an instance, or a VM's serial port.
import "@xterm/xterm/css/xterm.css";
import { type Connect, Remote } from "./remote";
import { Session } from "./session";

const shell = ["sh", "-c", "command -v bash >/dev/null && exec bash; exec sh"];

/** Output that the terminal has not drawn yet cannot be left with the sender, so past this much the session ends. */
const mostUndrawn = 32 << 20;

/** The terminal makes style elements, which the page's policy takes only with its nonce. It has no option for that. */
const create = document.createElement.bind(document);
document.createElement = (tag: string, options?: ElementCreationOptions) =>
	Object.assign(create(tag, options), tag === "style" ? { nonce: document.getElementById("main")?.nonce } : {});

export function Terminal({ id, route }: { id: string; route: "exec" | "console" }) {
	const connect: Connect = async (element, signal, ended) => {
		const [xterm, { FitAddon }] = await Promise.all([import("@xterm/xterm"), import("@xterm/addon-fit")]);
		if (signal.aborted) return;
		const { fontFamily, color, backgroundColor } = getComputedStyle(element);
		const terminal = new xterm.Terminal({
			fontFamily,
			fontSize: 14,
			scrollback: 5000,
			theme: { foreground: color, background: backgroundColor },
			linkHandler: { activate() {} }, // output is text, and leads nowhere
		});
		const fit = new FitAddon();
		terminal.loadAddon(fit);
		terminal.open(element);
		fit.fit();
		let undrawn = 0;
		const draw = (bytes: Uint8Array) => {
			undrawn += bytes.length;
			terminal.write(bytes, () => {
				undrawn -= bytes.length;
			});
			if (undrawn < mostUndrawn) return;
			session.close();
			ended("it writes faster than the browser can draw");
		};
		const size = () => ({ rows: terminal.rows, columns: terminal.cols });
		const session = new Session(
			id,
			route,
			route === "exec" ? { command: shell, env: { TERM: "xterm-256color" }, terminal: size() } : {},
			draw,
			ended,
		);
		terminal.onData((text) => session.write(new TextEncoder().encode(text)));
		terminal.onBinary((text) => session.write(Uint8Array.from(text, (character) => character.charCodeAt(0))));
		terminal.onResize(() => route === "exec" && session.resize(size()));
		terminal.focus();
		const resizing = new ResizeObserver(() => fit.fit());
		resizing.observe(element);
		signal.addEventListener("abort", () => {
			resizing.disconnect();
			session.close();
			terminal.dispose();
		});
	};
	return route === "exec" ? (
		<Remote title="Terminal" hint="The shell ends when you leave." connect={connect} />
	) : (
		<Remote title="Serial console" hint="Enter may bring a prompt." connect={connect} />
	);
}
