// A chain of stages in plain JavaScript. Each may reach only the next.
//
//   hostler render -f pipeline.js
const stages = ["intake", "clean", "enrich", "store"];

/** @type {import("hostler").Blueprint} */
const pipeline = {
  name: "pipeline",
  services: Object.fromEntries(stages.map((stage) => [stage, { image: "busybox", command: ["httpd", "-f"] }])),
  allow: stages.slice(1).map((stage, i) => ({ from: stages[i], to: stage, ports: [80] })),
  assert: [
    { always: { from: "intake", to: "store" } },
    { only: { from: "intake", to: "store", through: "clean" } },
  ],
};

export default pipeline;
