# YAML reads each of these without complaint, as something that was not meant.
name: shop
services:
  web:
    image: nginx
    env: {HOSTS: a,b, PORT:80}
    publish:
      - port: 80
        from:
        # - 10.0.0.0/8
      - {port: 81, from: []}
  db:
    image: redis
    command:
      - test
      - ! -f
    env:
      PASSWORD: !secret
      KEY: !!binary aGk=
