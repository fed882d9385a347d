name: shop
services: {web: {image: nginx}}
