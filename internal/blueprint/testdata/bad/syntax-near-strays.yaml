name: shop
x-script: |
  // These are harmless here,
  	```
services: ]
