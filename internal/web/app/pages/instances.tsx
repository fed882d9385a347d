import { InstancePage } from "../instance/page";
import { useWithin } from "../place";
import { InstanceList } from "../ui/instances";
import { Page } from "../ui/layout";

export function Instances({ path: [id, tab] }: { path: string[] }) {
	const within = useWithin();
	if (id) return <InstancePage id={id} tab={tab ?? ""} />;
	return (
		<Page title="Instances">
			<InstanceList within={within} />
		</Page>
	);
}
