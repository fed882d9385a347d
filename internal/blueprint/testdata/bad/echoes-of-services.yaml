name: shop
services:
  - name: web
    image: nginx
allow: [{from: web, to: outside, ports: 443}]
