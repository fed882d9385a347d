import { Page } from "../ui/layout";

export function Volumes(_: { path: string[] }) {
	return <Page title="Volumes" />;
}
