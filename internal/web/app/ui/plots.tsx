import type { Schemas } from "../api";

export type Subject = { subject: "cluster" | "node" | "tenant" | "pool" | "instance"; name?: string; tenant?: string };

/** The plots that suit a subject. An instance is named by its ID. */
export function Plots(_: Subject & { series?: Schemas["Summary"] }) {
	return null;
}
