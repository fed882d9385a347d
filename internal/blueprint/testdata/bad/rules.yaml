name: shop
services:
  web: {image: nginx}
  cache: {image: redis}
allow:
  - {from: wbe, to: [cache, shop/cahce, postgres], ports: 6379}
  - {from: web, to: [example.com, "cache:6379", 10.0.0.300, "::1", "eng/web:shop/db"], ports: all}
  - {from: outside, to: other/db, ports: all}
  - {from: web, to: outside, ports: [0, 90-80, 53/icmp, https]}
  - {from: web}
  - {from: example.com, to: web, ports: 80}
  - {from: web, to: [cache.shop, "https://example.com", "a.*.com", "eng:db"], ports: 80}
  - {from: outside, to: "eng:bank/db", ports: 80}
