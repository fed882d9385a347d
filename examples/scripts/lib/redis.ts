import type { Service } from "hostler";
import type { Part } from "./parts";

export interface RedisOptions {
  /** The workloads that may connect. */
  clients: string[];
  replicas?: number;
  image?: string;
  memory?: string;
}

/** A Redis primary at `name`, and read-only copies of it at `name`-replica. */
export function redis(name: string, { clients, replicas = 2, image = "redis:7", memory = "128Mi" }: RedisOptions): Part {
  const replica = `${name}-replica`;
  // The rules below are what protects it.
  const command = ["redis-server", "--protected-mode", "no", "--repl-diskless-sync-delay", "0"];
  const primary: Service = { image, memory, command, health: { exec: ["redis-cli", "ping"] } };
  return {
    services: {
      [name]: primary,
      [replica]: {
        ...primary,
        count: replicas,
        command: [...command, "--replicaof", name, "6379"],
        health: { exec: ["sh", "-c", "redis-cli info replication | grep -q master_link_status:up"] },
        after: [name],
        apart: [{ workload: name, preferred: true }],
      },
    },
    allow: [
      { from: replica, to: name, ports: [6379] },
      { from: clients, to: [name, replica], ports: [6379] },
    ],
    assert: [
      { only: { from: "outside", to: [name, replica], through: clients } },
      { never: { from: [name, replica], to: "outside" } },
    ],
  };
}
