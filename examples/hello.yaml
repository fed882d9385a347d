# Two web servers that get their greeting from a backend, and a stranger that cannot.
# It needs no registry:
#
#   ./busybox-image | hostler image import hostler-busybox -
#   hostler apply -f hello.yaml
#   curl http://127.0.0.1:8080
name: hello

x-busybox: &busybox
  image: hostler-busybox
  user: nobody
  memory: 32Mi
  stop_signal: SIGKILL # these programs have nothing to save, and do not listen for SIGTERM

services:
  web:
    <<: *busybox
    count: 2
    command: [httpd, -f, -v, -p, "80", -h, /www]
    files:
      /www/cgi-bin/index.cgi:
        mode: "0755"
        text: |
          #!/bin/sh
          printf 'Content-Type: text/plain\r\n\r\n'
          echo "$(wget -qO- http://greeter:7000) from $HOSTLER_INSTANCE"
    publish: ["8080:80"]
    health: {http: /, port: 80}
    after: [greeter]

  greeter:
    <<: *busybox
    command: [httpd, -f, -p, "7000", -h, /www]
    files:
      /www/index.html: {text: Hello}
    health: {tcp: 7000}

  stranger:
    <<: *busybox
    command: [sleep, infinity]

allow: # all else is dropped
  - {from: web, to: greeter, ports: [7000]}
