import { Page } from "../ui/layout";

export function Blueprints(_: { path: string[] }) {
	return <Page title="Blueprints" />;
}
