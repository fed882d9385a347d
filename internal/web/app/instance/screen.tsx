// A VM's screen, by VNC.
import { useRef } from "preact/hooks";
import { type Connect, Remote } from "./remote";
import { Session } from "./session";

/** What noVNC needs of a WebSocket, on top of a session. */
class Channel {
	binaryType = "arraybuffer";
	protocol = "";
	readyState: number = WebSocket.OPEN;
	onopen = null;
	onerror = null;
	onclose: ((event: CloseEvent) => void) | null = null;
	onmessage: ((event: { data: ArrayBuffer }) => void) | null = null;
	private readonly session: Session;

	constructor(id: string, ended: (why: string) => void) {
		this.session = new Session(id, "display", {}, (bytes) => this.onmessage?.({ data: bytes.slice().buffer }), ended);
	}

	send(bytes: Uint8Array) {
		this.session.write(bytes);
	}

	close() {
		this.session.close();
		this.readyState = WebSocket.CLOSED;
		queueMicrotask(() => this.onclose?.(new CloseEvent("close", { wasClean: true, code: 1000 })));
	}
}

export function Screen({ id }: { id: string }) {
	const interrupt = useRef<() => void>(undefined);
	const connect: Connect = async (element, signal, ended) => {
		const { default: Viewer } = await import("@novnc/novnc");
		if (signal.aborted) return;
		const viewer = new Viewer(element, new Channel(id, ended) as unknown as WebSocket);
		viewer.scaleViewport = true;
		viewer.background = "transparent";
		viewer.addEventListener("connect", () => viewer.focus());
		viewer.addEventListener("disconnect", () => ended("the connection was lost"));
		interrupt.current = () => viewer.sendCtrlAltDel();
		signal.addEventListener("abort", () => viewer.disconnect());
	};
	const reboot = (
		<button type="button" onClick={() => confirm("Send Ctrl-Alt-Del? The guest may reboot.") && interrupt.current?.()}>
			Ctrl-Alt-Del
		</button>
	);
	return <Remote title="Screen" hint="" connect={connect} actions={reboot} />;
}
