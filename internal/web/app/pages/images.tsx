import { Page } from "../ui/layout";

export function Images(_: { path: string[] }) {
	return <Page title="Images" />;
}
