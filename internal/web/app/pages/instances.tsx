import { Page } from "../ui/layout";

export function Instances(_: { path: string[] }) {
	return <Page title="Instances" />;
}
