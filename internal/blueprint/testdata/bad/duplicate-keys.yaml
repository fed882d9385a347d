name: shop
services:
  web:
    image: nginx
    env: {A: 1, "A": 2}
    image: httpd
  web: {image: caddy}
name: store
