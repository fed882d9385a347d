import { Page } from "../ui/layout";

export function Networks(_: { path: string[] }) {
	return <Page title="Networks" />;
}
