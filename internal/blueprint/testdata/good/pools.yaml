name: ci
pools:
  plain: {image: builder}
  office:
    image: builder
    ready: 0
    max_ready: 30
    max: 40
    max_starting: 2
    max_age: 12h
    max_ttl: 90m
    prepare: [make, -C, /src, deps]
    health: {exec: [test, -d, /src/vendor]}
    timezone: Europe/Berlin
    timetable:
      - {days: Mon-Fri, from: "08:00", to: 18:30, ready: 20}
      - {days: [sat, sunday], ready: 2}
allow:
  - {from: [plain, office], to: outside, ports: [443]}
