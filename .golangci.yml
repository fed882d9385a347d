version: "2"

run:
  timeout: 15m
  build-tags: [bench, soak]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions: # what is only read has nothing to lose when it is closed
        - (io.Closer).Close
        - (io.ReadCloser).Close
        - (*os.File).Close
        - (*os.Root).Close
        - (*io.PipeReader).Close
        - (*io.PipeWriter).Close
        - (net.Conn).Close
        - (net.Listener).Close
        - (net.PacketConn).Close
        - (*net.conn).Close
        - (*net.UnixListener).Close
        - os.RemoveAll
    forbidigo:
      forbid:
        - {pattern: '^time\.(Now|Since|Until|Sleep|After.*|New.*|Tick)$', msg: the scheduler is told the time}
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        api:
          files: ["**/api/*.go", "!$test"]
          deny:
            - {pkg: github.com/hostler/hostler, desc: api is the bottom layer}
        client:
          files: ["**/client/*.go", "!$test"]
          list-mode: lax
          allow: [github.com/hostler/hostler/internal/tarcopy] # it handles only local files
          deny:
            - {pkg: github.com/hostler/hostler/internal, desc: the client must be able to do all with the public API}
        pure:
          files: ["**/internal/schedule/*.go", "!$test"]
          list-mode: strict
          allow: [cmp, container/heap, fmt, hash/fnv, iter, maps, math, path, reflect, slices, strings, time, github.com/hostler/hostler/api]
        etcd:
          files: ["!**/internal/store/**"]
          deny:
            - {pkg: go.etcd.io, desc: only the store talks to etcd}
        server-side:
          files: ["**/internal/backup/**", "**/internal/cephmap/**", "**/internal/control/**", "**/internal/history/**", "**/internal/invariant/**", "**/internal/provider/**", "**/internal/schedule/**", "**/internal/server/**", "**/internal/state/**", "**/internal/store/**", "**/internal/webhook/**"]
          deny: &node-packages
            - {pkg: github.com/hostler/hostler/internal/agent, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/ceph$, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/cgroup, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/console, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/dhcp, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/guest, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/serialmux, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/session, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/device, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/dns, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/driver, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/fakenode, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/image, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/ingress, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/linger, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/logs, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/namespace, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/network, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/supervisor, desc: a node is reached only through its link}
            - {pkg: github.com/hostler/hostler/internal/volume, desc: a node is reached only through its link}
        node-side:
          files: ["**/internal/agent/**", "**/internal/cgroup/**", "**/internal/dns/**", "**/internal/driver/**", "**/internal/fakenode/**", "**/internal/image/**",
            "**/internal/device/**", "**/internal/logs/**", "**/internal/namespace/**", "**/internal/network/**", "**/internal/supervisor/**",
            "**/internal/console/**", "**/internal/dhcp/**", "**/internal/guest/**", "**/internal/serialmux/**", "**/internal/session/**", "**/internal/volume/**",
            "**/internal/ingress/**", "**/internal/ceph/**", "**/internal/linger/**"]
          deny: &server-packages
            - {pkg: github.com/hostler/hostler/internal/control, desc: the leader is reached only through the link or the API}
            - {pkg: github.com/hostler/hostler/internal/history, desc: the leader is reached only through the link or the API}
            - {pkg: github.com/hostler/hostler/internal/provider, desc: the leader is reached only through the link or the API}
            - {pkg: github.com/hostler/hostler/internal/schedule, desc: the leader is reached only through the link or the API}
            - {pkg: github.com/hostler/hostler/internal/server, desc: the leader is reached only through the link or the API}
            - {pkg: github.com/hostler/hostler/internal/state, desc: the leader is reached only through the link or the API}
            - {pkg: github.com/hostler/hostler/internal/store, desc: the leader is reached only through the link or the API}
        no-server:
          files: ["**/internal/web/*.go", "**/internal/cli/**", "**/internal/ci/**", "**/internal/blueprint/**"]
          deny: *server-packages
        no-node:
          files: ["**/internal/cli/**", "**/internal/ci/**", "**/internal/blueprint/**"]
          deny: *node-packages
  exclusions:
    rules:
      - {linters: [errcheck], text: "fmt.Fprint"}
      - {linters: [forbidigo], path-except: internal/schedule/}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/hostler/hostler]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
