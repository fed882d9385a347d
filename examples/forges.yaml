# Which CI jobs may lease, and in which tenant: hostler sign-in set forge -f forges.yaml
forges:
  - issuer: https://token.actions.githubusercontent.com
    audience: https://hostler.example.com:7460
    rules:
      - name: release
        claims: {repository: acme/web, ref: [refs/heads/main, refs/tags/v*]}
        tenant: eng/release
        ttl: 2h
      - name: github
        claims: {repository_owner_id: 4711}
        tenant: eng/ci
  - issuer: https://gitlab.example.com
    audience: https://hostler.example.com:7460
    rules:
      - name: gitlab
        claims: {project_path: acme/*, ref_protected: true}
        tenant: eng/ci
