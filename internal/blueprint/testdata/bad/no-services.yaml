name: shop
