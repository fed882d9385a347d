// A site with a replicated Redis, made of reusable parts.
//
//   hostler apply -f shop.ts --var replicas=3
//   hostler graph -f shop.ts
import type { Blueprint, Vars } from "hostler";
import { assemble } from "./lib/parts";
import { redis } from "./lib/redis";
import { site } from "./lib/site";

export default ({ name = "shop", port = "8080", replicas = "2" }: Vars): Blueprint =>
  assemble(
    name,
    site("web", Number(port), `Hello from the ${name}`, { count: 2, after: ["cache"] }),
    redis("cache", { clients: ["web"], replicas: Number(replicas) }),
  );
