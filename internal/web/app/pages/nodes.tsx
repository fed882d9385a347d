import { Page } from "../ui/layout";

export function Nodes(_: { path: string[] }) {
	return <Page title="Nodes" />;
}
