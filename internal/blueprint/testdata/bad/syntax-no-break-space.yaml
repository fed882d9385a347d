name: shop

services:
  web: {image: x}
