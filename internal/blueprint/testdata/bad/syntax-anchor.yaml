name: shop
services:
  web: *base
