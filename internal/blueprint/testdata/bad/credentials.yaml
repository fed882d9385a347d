name: shop
services:
  a: {image: x, ticket: alice}
  b: {image: x, ticket: ""}
  c: {image: x, identity: true}
  d: {image: x, identity: {}}
  e: {image: x, identity: {audience: [vault, "two words"], lifetime: 2d}}
  f: {image: x, identity: {audiance: vault}}
  g: {image: x, ticket: alice@EXAMPLE.COM, files: {/run/hostler/credentials/krb5cc: {text: mine}}}
  h: {kind: vm, image: x, agent: false, identity: {audience: vault}}
