name: lab
images:
  empty: {}
  Capital: {from: debian, script: make}
  a-name-that-leaves-no-room-for-the-prefix-of-its-own-job: {from: debian, script: make}
  taken: {from: debian, script: make}
  hen: {from: egg, script: make}
  egg: {from: "hen:latest", script: make}
  values: {from: "not a name", script: " ", schedule: nightly, timezone: Mars, keep: 100000, memory: 1Ki, firmware: efi}
  foreign: {base: debian, script: {path: absent}}
services:
  build-taken: {image: nginx}
  container: {image: taken}
