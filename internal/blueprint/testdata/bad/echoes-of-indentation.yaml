name: shop
services:
web:
  image: nginx
allow: [{from: web, to: outside, ports: 443}]
