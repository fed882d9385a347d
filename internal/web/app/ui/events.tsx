/** The latest events, newest first: those of within's tenants, or those about one object of a tenant. */
export function RecentEvents(_: { within?: string; tenant?: string; about?: string; limit: number }) {
	return null;
}
