// Signs the browser in, and starts the dashboard.
import "./style/base.css";
import "./style/shell.css";
import "./style/parts.css";
import { render } from "preact";
import { useEffect } from "preact/hooks";
import { api, body, keepKey, key, messageOf } from "./api";
import { Caller } from "./caller";
import { useCell } from "./cell";
import { sentence } from "./format";
import { followNews, useLive } from "./live";
import { setQuery } from "./place";
import { Shell } from "./shell";
import { Loaded, Prose } from "./ui/layout";

function SignedIn() {
	useEffect(followNews, []);
	const caller = useLive(["usage"], [], () => body(api.GET("/v1/whoami")));
	return (
		<Loaded live={caller}>
			{(who) => (
				<Caller.Provider value={who}>
					<Shell />
				</Caller.Provider>
			)}
		</Loaded>
	);
}

function Dashboard({ refusal }: { refusal: string }) {
	const signedIn = useCell(key);
	if (signedIn) return <SignedIn key={signedIn} />;
	return (
		<main class="welcome">
			<img src="/ui/assets/icon.svg" alt="" />
			<h1>Sign in to Hostler</h1>
			<p>This command opens the dashboard with your own roles:</p>
			<code>hostler dashboard</code>
			{refusal && (
				<p class="notice bad" role="alert">
					<Prose text={refusal} />
				</p>
			)}
		</main>
	);
}

async function start() {
	let refusal = "";
	const code = new URLSearchParams(location.hash.slice(1)).get("code");
	if (code) {
		setQuery({}); // it leaves the address
		await body(api.POST("/v1/browser", { body: { code } })).then(
			(browser) => keepKey(browser.key),
			(error: unknown) => {
				refusal = sentence(messageOf(error));
			},
		);
	}
	render(<Dashboard refusal={refusal} />, document.body);
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
addEventListener("hashchange", start);
void start();
