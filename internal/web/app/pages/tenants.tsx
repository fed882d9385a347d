import { Page } from "../ui/layout";

export function Tenants(_: { path: string[] }) {
	return <Page title="Tenants" />;
}
