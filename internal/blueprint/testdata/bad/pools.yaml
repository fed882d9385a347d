name: ci
services:
  web: {image: nginx, prepare: [make], ready: 2}
pools:
  web: {image: builder}
  counted: {image: builder, count: 3, publish: ["80:80"]}
  small: {image: builder, ready: 5, max: 4, max_starting: -1}
  restarted: {image: builder, restart: always, timeout: 1h, priority: 3}
  brief: {image: builder, max_age: 1ms, max_ttl: 1ms}
  timed:
    image: builder
    timezone: Mars/Olympus
    timetable:
      - {days: [weekdays], from: 8am, ready: 1}
      - {from: "09:00", to: "09:00", ready: 1}
