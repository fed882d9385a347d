// Who is looking, and so which actions are offered. The server decides again.
import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Schemas } from "./api";

export type Role = Schemas["Binding"]["role"];

export const Caller = createContext<Schemas["Caller"] | undefined>(undefined);

const ranks: Role[] = ["leaser", "viewer", "deployer", "owner", "admin"];

function includes(held: Role, needed: Role): boolean {
	return held === needed || (held !== "viewer" && ranks.indexOf(held) > ranks.indexOf(needed));
}

export function isWithin(tenant: string, ancestor: string): boolean {
	return ancestor === "*" || tenant === ancestor || tenant.startsWith(`${ancestor}/`);
}

/** Returns a test of whether the viewer has a role on a tenant, or without one on any. */
export function useMay(): (role: Role, tenant?: string) => boolean {
	const roles = useContext(Caller)?.roles ?? [];
	return (role, tenant) => roles.some((held) => includes(held.role, role) && (tenant === undefined || isWithin(tenant, held.tenant ?? "*")));
}
