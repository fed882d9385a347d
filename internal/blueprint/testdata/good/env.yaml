---
name: shop
services:
  web:
    image: nginx
    command: [sleep, 1e3, 010, true]
    env:
      PORT: 8080
      VERSION: 1.10
      UMASK: 0022
      HEX: 0x1F
      DEBUG: true
      COUNTRY: NO
      DAY: 2024-01-02
      TIME: 12:30
      EMPTY:
      TAGGED: !!str 5
      1: one
---
