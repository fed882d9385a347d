name: "shop
services: {}
