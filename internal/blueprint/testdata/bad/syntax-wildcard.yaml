name: shop
services:
  web: {image: nginx}
allow:
  - {from: web, to: *.example.com, ports: 443}
