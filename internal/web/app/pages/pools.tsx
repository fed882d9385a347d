import { Page } from "../ui/layout";

export function Pools(_: { path: string[] }) {
	return <Page title="Pools" />;
}
