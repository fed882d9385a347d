import { Page } from "../ui/layout";

export function Audit(_: { path: string[] }) {
	return <Page title="Audit" />;
}
