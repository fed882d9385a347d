name: shop
services:
  web:
    image: nginx
     count: 2
