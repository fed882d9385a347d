/** Instances, with a search and pages: those of within's tenants, of a node, or of a blueprint or a workload of a tenant. */
export function InstanceList(_: { within?: string; node?: string; tenant?: string; of?: string }) {
	return null;
}
