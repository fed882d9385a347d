name: My Shop
tenant: eng/Web
services:
  my_db: {image: redis}
  outside: {image: redis}
  web: {image: nginx, after: [my_db]}
  web-0: {image: nginx}
  a-name-that-leaves-no-room-in-a-dns-label-for-the-index-of-it: {image: nginx}
  ___: [a bad name and a bad value are two faults]
allow:
  - {from: web, to: my_db, ports: 6379} # the name is reported where it is declared
