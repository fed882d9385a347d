import { Page } from "../ui/layout";

export function Events(_: { path: string[] }) {
	return <Page title="Events" />;
}
