name: shop
services: &all
  web: *all
