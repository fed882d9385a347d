import type { Service } from "hostler";
import type { Part } from "./parts";

/** nginx, answering with a greeting on a port of every node. `more` overrides any key of the service. */
export function site(name: string, port: number, greeting: string, more: Service = {}): Part {
  const configuration = `events {}
http { server { listen 80; return 200 ${JSON.stringify(greeting)}; } }
`;
  return {
    services: {
      [name]: {
        image: "nginx:1.27",
        files: { "/etc/nginx/nginx.conf": { text: configuration } },
        publish: [{ port, to: 80 }],
        health: { http: "/" },
        ...more,
      },
    },
    assert: [{ always: { from: "outside", to: name, ports: [80], direct: true } }],
  };
}
