import { Fragment } from "preact";
import { blueprintPage, Link } from "../place";

const mostNamed = 4;

/** What uses something, by names like shop, shop/web-0 or eng:shop. Each leads to its blueprint. Without a tenant, a name is the caller's own. */
export function Users({ names, tenant }: { names?: string[] | null; tenant?: string }) {
	if (!names?.length) return <span class="muted">nothing</span>;
	return (
		<>
			{names.slice(0, mostNamed).map((name, at) => {
				const [, owner = tenant ?? "", blueprint] = /^(?:([a-z0-9/-]+):)?([a-z0-9-]+)(?:\/\S+)?$/.exec(name) ?? [];
				return (
					<Fragment key={name}>
						{at > 0 && ", "}
						{blueprint ? <Link to={blueprintPage(owner, blueprint)}>{name}</Link> : name}
					</Fragment>
				);
			})}
			{names.length > mostNamed && ` and ${names.length - mostNamed} more`}
		</>
	);
}
