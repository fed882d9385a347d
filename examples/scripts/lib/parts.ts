import type { Assertion, Blueprint, Rule, Service } from "hostler";

/** What a reusable function adds to a blueprint. */
export interface Part {
  services: Record<string, Service>;
  allow?: Rule[];
  assert?: Assertion[];
}

/** Joins parts into one blueprint. */
export function assemble(name: string, ...parts: Part[]): Blueprint {
  const services: Record<string, Service> = {};
  for (const [key, service] of parts.flatMap((part) => Object.entries(part.services))) {
    if (key in services) throw new Error(`two parts declare the service ${key}`);
    services[key] = service;
  }
  return {
    name,
    services,
    allow: parts.flatMap((part) => part.allow ?? []),
    assert: parts.flatMap((part) => part.assert ?? []),
  };
}
